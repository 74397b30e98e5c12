#include "transfer/source/list_reader.h"

#include <fcntl.h>
#include <iconv.h>
#include <unistd.h>

#include <array>

#include "core/file.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr size_t kMaxBlankLines = 1'000'000;

Error not_utf16() {
  return fail(Errc::invalid, "it begins as UTF-16 does, and cannot be read so.\nSave it as UTF-8.");
}

Error no_zero_byte() {
  return fail(Errc::invalid, "it has no zero byte.\nIf newlines separate its paths, leave out -0.");
}

}  // namespace

Result<void> ListReader::read(const std::string& file,
                              const std::function<Result<void>()>& on_pause) {
  const Fd fd = file == "-" ? Fd() : TRY(open_file(file, O_RDONLY));
  std::array<char, 64 * kKiB> piece{};
  while (true) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(::read(fd ? fd.get() : STDIN_FILENO, piece.data(), piece.size()));
    TRY(checked(count, "reading failed"));
    if (count == 0) {
      return finish();
    }
    TRY(add({piece.data(), static_cast<size_t>(count)}));
    if (on_pause) {
      TRY(on_pause());
    }
  }
}

Result<void> ListReader::add(std::string_view piece) {
  undecoded_.append(piece);
  if (!knows_encoding_) {
    if (undecoded_.size() < 2) {
      return {};
    }
    knows_encoding_ = true;
    // As PowerShell saves text.
    if (!is_nul_separated_ &&
        (undecoded_.starts_with("\xFF\xFE") || undecoded_.starts_with("\xFE\xFF"))) {
      iconv_t converter = iconv_open("UTF-8", "UTF-16");
      if (reinterpret_cast<intptr_t>(converter) == -1) {
        return not_utf16();
      }
      from_utf16_.reset(converter, iconv_close);
    }
  }
  return from_utf16_ ? add_utf16() : add_text(std::exchange(undecoded_, {}));
}

Result<void> ListReader::add_utf16() {
  std::string text(2 * undecoded_.size(), '\0');
  char* in = undecoded_.data();
  char* out = text.data();
  size_t in_left = undecoded_.size();
  size_t out_left = text.size();
  // EINVAL is a character whose rest is in the next piece.
  if (iconv(from_utf16_.get(), &in, &in_left, &out, &out_left) == SIZE_MAX && errno != EINVAL) {
    return not_utf16();
  }
  undecoded_.erase(0, undecoded_.size() - in_left);
  text.resize(text.size() - out_left);
  return add_text(text);
}

Result<void> ListReader::add_text(std::string_view text) {
  if (!is_nul_separated_ && text.find('\0') != std::string_view::npos) {
    return fail(Errc::invalid, "it has zero bytes.\nIf they separate its paths, add -0.");
  }
  for (const char letter : text) {
    if (is_nul_separated_ ? letter != '\0' : letter != '\n' && letter != '\r') {
      if (line_.size() < kCutLineBytes) {
        line_.push_back(letter);
        if (line_.size() == kCutLineBytes) {
          TRY(visit_line());
        }
      }
      continue;
    }
    if (line_.size() < kCutLineBytes) {
      TRY(visit_line());
    }
    const bool ends_crlf = letter == '\n' && last_separator_ == '\r' && line_.empty();
    number_ += ends_crlf ? 0 : 1;
    last_separator_ = letter;
    line_.clear();
  }
  return {};
}

Result<void> ListReader::visit_line() {
  if (is_nul_separated_ && number_ == 1 && line_.size() == kCutLineBytes &&
      line_.find('\n') != std::string::npos) {
    return no_zero_byte();
  }
  const std::string_view line = without_byte_order_mark(line_);
  if (line.find_first_not_of(is_nul_separated_ ? "" : " \t") == std::string_view::npos) {
    if (++blank_lines_ > kMaxBlankLines) {
      return fail(Errc::invalid, "it has over {} separators in a row, with no path",
                  kMaxBlankLines);
    }
    return {};
  }
  blank_lines_ = 0;
  return visit_(line, number_);
}

Result<void> ListReader::finish() {
  if (from_utf16_ && !undecoded_.empty()) {
    return not_utf16();
  }
  TRY(add_text(std::exchange(undecoded_, {})));
  if (is_nul_separated_ && number_ == 1 && line_.ends_with('\n')) {
    return no_zero_byte();
  }
  const bool is_added_by_editor = is_nul_separated_ && line_ == "\n";
  return line_.size() == kCutLineBytes || is_added_by_editor ? Result<void>() : visit_line();
}

}  // namespace stokefs
