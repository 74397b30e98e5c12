#include "transport/http/metrics_server.h"

#include <fcntl.h>
#include <microhttpd.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <limits>

#include "core/log.h"
#include "transport/tcp/tcp_transport.h"

namespace stokefs {
namespace {

constexpr unsigned kMaxConnections = 64;
constexpr unsigned kIdleSeconds = 10;
constexpr uint64_t kLeastBoundUs = 16;
constexpr uint64_t kMostBoundUs = 1U << 26U;

prometheus::ClientMetric converted(const Metrics::Sample& sample) {
  prometheus::ClientMetric metric;
  for (const auto& [name, value] : sample.labels) {
    metric.label.push_back({name, value});
  }
  metric.gauge.value = metric.counter.value = sample.value;
  if (const Histogram* times = sample.microseconds) {
    metric.histogram.sample_count = times->count();
    metric.histogram.sample_sum = static_cast<double>(times->sum) / 1e6;
    for (uint64_t bound = kLeastBoundUs; bound <= kMostBoundUs; bound *= 4) {
      metric.histogram.bucket.push_back(
          {times->count_up_to(bound), static_cast<double>(bound) / 1e6});
    }
    metric.histogram.bucket.push_back({times->count(), std::numeric_limits<double>::infinity()});
  }
  return metric;
}

std::string exposition_of(const Metrics& metrics) {
  constexpr std::array kTypes{prometheus::MetricType::Gauge, prometheus::MetricType::Counter,
                              prometheus::MetricType::Histogram};
  std::vector<prometheus::MetricFamily> families;
  for (const Metrics::Sample& sample : metrics.samples) {
    const std::string name = fmt::format("stokefs_{}", sample.name);
    auto family = std::ranges::find(families, name, &prometheus::MetricFamily::name);
    if (family == families.end()) {
      family = families.insert(
          family, {name, std::string(sample.help), kTypes.at(static_cast<size_t>(sample.kind))});
    }
    family->metric.push_back(converted(sample));
  }
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace

struct MetricsServer::Http {
  static std::pair<unsigned, std::string> page(const MetricsServer& server, std::string_view path,
                                               std::string_view method) {
    if (method != MHD_HTTP_METHOD_GET && method != MHD_HTTP_METHOD_HEAD) {
      return {MHD_HTTP_METHOD_NOT_ALLOWED, "Only GET is served.\n"};
    }
    if (path != "/metrics" && path != "/healthz" && path != "/health") {
      return {MHD_HTTP_NOT_FOUND, "There are /metrics and /healthz.\n"};
    }
    Metrics metrics = server.collect_();
    if (path == "/metrics") {
      metrics.gauge("healthy", "Whether /healthz succeeds", static_cast<bool>(metrics.health),
                    {{"role", server.role_}});
      return {MHD_HTTP_OK, exposition_of(metrics)};
    }
    if (!metrics.health) {
      return {MHD_HTTP_SERVICE_UNAVAILABLE, metrics.health.error().message + "\n"};
    }
    return {MHD_HTTP_OK, "ok\n"};
  }

  static MHD_Result answer(void* server, MHD_Connection* connection, const char* path,
                           const char* method, const char* /*version*/, const char* /*upload*/,
                           size_t* /*upload_bytes*/, void** /*state*/) {
    auto [status, body] = page(*static_cast<const MetricsServer*>(server), path, method);
    const std::unique_ptr<MHD_Response, decltype(&MHD_destroy_response)> response(
        MHD_create_response_from_buffer(body.size(), body.data(), MHD_RESPMEM_MUST_COPY),
        MHD_destroy_response);
    if (!response) {
      return MHD_NO;
    }
    MHD_add_response_header(response.get(), MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    return MHD_queue_response(connection, status, response.get());
  }
};

Result<SharedSocket> listen_for_metrics(const std::optional<Address>& address) {
  if (!address) {
    return SharedSocket();
  }
  SharedSocket socket = std::make_shared<Fd>(TRY(open_listening_socket(*address, "--metrics")));
  log::info("serving metrics at http://{}/metrics", bound_address(*socket).text());
  return socket;
}

Result<std::unique_ptr<MetricsServer>> MetricsServer::start(EventLoop& loop,
                                                            const SharedSocket& socket,
                                                            std::string role, Collect collect) {
  std::unique_ptr<MetricsServer> server;
  if (!socket) {
    return server;
  }
  server.reset(new MetricsServer(loop, std::move(role), std::move(collect)));
  server->daemon_ = MHD_start_daemon(
      MHD_USE_EPOLL, 0, nullptr, nullptr, Http::answer, server.get(), MHD_OPTION_LISTEN_SOCKET,
      fcntl(socket->get(), F_DUPFD_CLOEXEC, 0), MHD_OPTION_CONNECTION_LIMIT, kMaxConnections,
      MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds, MHD_OPTION_END);
  const MHD_DaemonInfo* info = server->daemon_ == nullptr
                                   ? nullptr
                                   : MHD_get_daemon_info(server->daemon_, MHD_DAEMON_INFO_EPOLL_FD);
  if (info == nullptr) {
    return os_error(errno, "cannot serve metrics");
  }
  server->events_ = std::make_shared<Fd>(fcntl(info->epoll_fd, F_DUPFD_CLOEXEC, 0));
  server->watch();
  server->serve();
  return server;
}

MetricsServer::~MetricsServer() {
  if (daemon_ != nullptr) {
    MHD_stop_daemon(daemon_);
  }
}

bool MetricsServer::has_clients() const {
  const MHD_DaemonInfo* info = MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_CURRENT_CONNECTIONS);
  return info != nullptr && info->num_connections > 0;
}

void MetricsServer::watch() {
  loop_.when_ready(events_->get(), Direction::in, lifetime_.guard([this, held = events_](int) {
    serve();
    watch();
  }));
}

void MetricsServer::serve() {
  MHD_run(daemon_);
  if (MHD_UNSIGNED_LONG_LONG wait_ms = 0; MHD_get_timeout(daemon_, &wait_ms) == MHD_YES) {
    timer_.start(static_cast<int64_t>(std::min(wait_ms, 1000ULL)) * 1ms, [this] { serve(); });
  }
}

}  // namespace stokefs
