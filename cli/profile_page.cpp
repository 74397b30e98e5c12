// A profile as one page of HTML, with plots in SVG.
#include "cli/profile_report.h"
#include "core/text.h"

namespace stokefs::cli {
namespace {

using Point = observe::Recording::Point;

constexpr double kLeft = 80;
constexpr double kWidth = 760;
constexpr double kTop = 10;
constexpr double kHeight = 160;

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>StokeFS profile</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 900px; margin: 2em auto; padding: 0 1em;
       color: #1b1f24; background: #fff; overflow-wrap: anywhere }
h1 { font-size: 1.4em } h2 { font-size: 1.05em; margin: 1.8em 0 .4em }
table { border-collapse: collapse } th { font-size: .8em; color: #57606a }
th, td { text-align: left; vertical-align: top; padding: .15em 1.2em .15em 0; white-space: nowrap }
td:last-child { white-space: normal; unicode-bidi: isolate }
.bar { width: 200px; height: .9em; margin-top: .3em; background: #eaeef2 }
.bar div { height: 100%; background: #0969da } .note { color: #57606a }
svg { width: 100% } svg text { font-size: 12px; fill: #57606a }
</style></head><body>
)";

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const bool is_special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    safe += is_special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return safe;
}

struct Series {
  const char* name;
  const char* colour;
  uint64_t Point::* count;
};

double rate_before(std::span<const Point> points, size_t i, const Series& series) {
  return static_cast<double>(points[i].*series.count - points[i - 1].*series.count) /
         (points[i].seconds - points[i - 1].seconds);
}

// The axis reaches `least_top` at least.
std::string plot(std::string_view title, std::span<const Point> points, std::vector<Series> all,
                 double least_top, const std::function<std::string(double)>& label) {
  std::erase_if(all, [&](const Series& each) { return points.back().*each.count == 0; });
  double top = least_top;
  for (const Series& series : all) {
    for (size_t i = 1; i < points.size(); ++i) {
      top = std::max(top, rate_before(points, i, series));
    }
  }
  const double seconds = points.back().seconds;
  std::string svg =
      fmt::format(R"(<h2>{0}</h2><svg viewBox="0 0 870 215" role="img" aria-label="{0}">)", title);
  for (const double share : {0.0, 0.5, 1.0}) {
    svg += fmt::format(
        R"(<path d="M{0} {1}h{2}" stroke="#d0d7de"/><text x="{3}" y="{4}" text-anchor="end">{5}</text>)"
        R"(<text x="{6}" y="187" text-anchor="middle">{7}</text>)",
        kLeft, kTop + (kHeight * (1 - share)), kWidth, kLeft - 6,
        kTop + 4 + (kHeight * (1 - share)), label(top * share), kLeft + (kWidth * share),
        share == 0 ? "0" : short_time(seconds * share));
  }
  double legend = kLeft;
  for (const Series& series : all) {
    svg += fmt::format(R"(<polyline fill="none" stroke-width="1.5" stroke="{}" points=")",
                       series.colour);
    for (size_t i = 1; i < points.size(); ++i) {
      const double y = kTop + (kHeight * (1 - (rate_before(points, i, series) / top)));
      svg += fmt::format("{0:.1f},{2:.1f} {1:.1f},{2:.1f} ",
                         kLeft + (kWidth * points[i - 1].seconds / seconds),
                         kLeft + (kWidth * points[i].seconds / seconds), y);
    }
    svg += fmt::format(
        R"("/><path d="M{} 204h18" stroke-width="3" stroke="{}"/><text x="{}" y="208">{}</text>)",
        legend, series.colour, legend + 24, series.name);
    legend += 220;
  }
  return all.empty() ? "" : svg + "</svg>\n";
}

std::string table_of(const ProfileTable& table) {
  std::string html = fmt::format("<h2>{}</h2><table>\n", escaped(table.title));
  for (size_t row = 0; row < table.rows.size(); ++row) {
    html += "<tr>";
    for (const std::string& cell : table.rows[row]) {
      html += fmt::format("<{0}>{1}</{0}>", row == 0 ? "th" : "td", escaped(cell));
    }
    if (!table.bars.empty()) {
      html += row == 0 ? "<th></th>"
                       : fmt::format(
                             R"(<td><div class="bar"><div style="width:{:.1f}%"></div></div></td>)",
                             100 * table.bars[row - 1]);
    }
    html += "</tr>\n";
  }
  return html + "</table>\n";
}

}  // namespace

std::string page_of(const Profile& profile) {
  std::string html = fmt::format("{}<h1>{}</h1>\n<p class=\"note\">{}</p>\n<ul>", kHead,
                                 escaped(profile.verdict.sentence), escaped(title_of(profile)));
  for (const std::string& advice : profile.verdict.advice) {
    html += fmt::format("<li>{}</li>", escaped(advice));
  }
  html += "</ul>\n";
  html += plot("Rate over time", profile.recording.points,
               {{"fetched from the stores", "#0969da", &Point::fetched_bytes},
                {"fetched from peers", "#8250df", &Point::peer_fetched_bytes},
                {"asked for by the kernel", "#bc4c00", &Point::requested_bytes},
                {"written", "#1a7f37", &Point::written_bytes}},
               1, [](double rate) { return format_size(static_cast<uint64_t>(rate)) + "/s"; });
  html += plot("Waiting over time", profile.recording.points,
               {{"with a request unanswered", "#8250df", &Point::busy_ns}}, 1e9,
               [](double rate) { return percent(std::min(1.0, rate / 1e9)); });
  for (const ProfileTable& table : tables_of(profile)) {
    html += table_of(table);
  }
  return html + fmt::format("<p class=\"note\">{}</p></body></html>\n", escaped(kProfileCaveat));
}

}  // namespace stokefs::cli
