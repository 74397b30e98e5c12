#include "meta/failover/meta_node.h"

#include "core/log.h"
#include "core/text.h"
#include "meta/failover/standby_requests.h"

namespace stokefs {
namespace {

// Without etcd, nothing else keeps it from serving beside a leader, or from an old state.
Result<void> check_is_foremost(const LogPosition& own, const FailoverOptions& failover) {
  for (const auto& [address, other] : failover.others) {
    if (other.is_leader) {
      return fail(Errc::conflict,
                  "the metadata service at {} is serving.\n"
                  "To take over from it and go on alone, give --etcd as well as --leave-etcd.",
                  address);
    }
    if (other.entry > own.number) {
      return fail(Errc::conflict,
                  "this database is at entry {} of the log, and that of {} at entry {}.\n"
                  "Give --leave-etcd to that service instead.",
                  own.number, address, other.entry);
    }
  }
  return {};
}

}  // namespace

// Keeps listening while the node's servers come and go, and gives each connection to the latest.
class MetaNode::SharedPort final : public Transport {
 public:
  explicit SharedPort(Transport& transport) : transport_(transport) {}

  Result<Address> open(const Address& address) {
    listener_ = TRY(transport_.listen(address, [this](std::unique_ptr<Channel> channel) {
      if (const auto accepted = accepted_.lock()) {
        (*accepted)(std::move(channel));
      }
    }));
    return listener_->address();
  }

  [[nodiscard]] std::string_view name() const override { return transport_.name(); }
  [[nodiscard]] EventLoop& loop() const override { return transport_.loop(); }

  Result<std::unique_ptr<Listener>> listen(const Address& /*address*/, Accepted accepted) override {
    auto user = std::make_unique<User>();
    user->bound = listener_->address();
    accepted_ = user->accepted = std::make_shared<Accepted>(std::move(accepted));
    return {std::move(user)};
  }

  std::unique_ptr<Channel> connect(const Address& address) override {
    return transport_.connect(address);
  }

 private:
  struct User final : Listener {
    [[nodiscard]] Address address() const override { return bound; }

    Address bound;
    std::shared_ptr<Accepted> accepted;
  };

  Transport& transport_;
  std::unique_ptr<Listener> listener_;
  std::weak_ptr<Accepted> accepted_;
};

MetaNode::MetaNode(Transport& transport, MetaOptions options,
                   std::shared_ptr<MetaDirectory> directory)
    : transport_(transport),
      options_(std::move(options)),
      directory_(std::move(directory)),
      next_review_(transport.loop()) {}

MetaNode::~MetaNode() = default;

Result<std::unique_ptr<MetaNode>> MetaNode::start(Transport& transport, const MetaOptions& options,
                                                  const FailoverOptions& failover) {
  const auto directory = TRY(MetaDirectory::open(options, failover.joined));
  std::unique_ptr<MetaNode> node(new MetaNode(transport, options, directory));
  if (options.leaves_etcd && !TRY(directory->stored_cluster())) {
    return fail(Errc::invalid,
                "{} has no database to leave etcd with.\nGive the --dir of a leader or a standby.",
                quote(options.directory.native()));
  }
  const std::optional<LogPosition> position = TRY(Replica(directory->database()).position());
  if (position && options.leaves_etcd) {
    TRY(check_is_foremost(*position, failover));
  }
  if (!failover.etcd || (options.leaves_etcd && !position)) {
    node->service_ = TRY(MetaService::start(transport, options, directory));
    return node;
  }
  node->port_ = std::make_unique<SharedPort>(transport);
  const Address bound = TRY(node->port_->open(options.network.listen));
  node->following_ = {.address = TRY(advertised_address(options.network, bound)).text(),
                      .joins = failover.joined.has_value(),
                      .closes = options.leaves_etcd,
                      .is_starting = !failover.is_restart};
  node->log_ = std::make_unique<LogClient>(transport.loop(), failover.etcd,
                                           directory->file().credential.key);
  TRY(node->stand_by());
  node->review_soon();
  return node;
}

Result<void> MetaNode::stand_by() {
  follower_ = std::make_unique<Follower>(transport_, *log_, *directory_, following_,
                                         [this] { review_soon(); });
  following_.is_starting = false;
  standby_server_ = std::make_unique<RpcServer>(transport_.loop(), cluster_file().credential);
  standby_server_->share_fairly();
  serve_as_standby(*standby_server_, *follower_, directory_->database());
  TRY(standby_server_->listen(*port_, {}));
  return {};
}

Result<void> MetaNode::lead(const wire::LogHeadData& head, int64_t revision) {
  standby_server_.reset();
  follower_.reset();
  if (head.state == wire::HeadState::closed) {
    TRY(directory_->set_services({}));
    service_ = TRY(MetaService::start(*port_, options_, directory_));
    log::info("serving metadata alone from now on");
    return {};
  }
  writer_ = std::make_unique<LogWriter>(transport_.loop(), *log_, directory_->database(), head,
                                        revision, [this] { review_soon(); });
  service_ =
      TRY(MetaService::start(*port_, options_, directory_,
                             {.term = {head.log.high, head.epoch},
                              .gate = std::bind_front(&LogWriter::when_committed, writer_.get())}));
  service_->set_services(services_);
  ++takeovers_;
  log::info("leading, in epoch {}", head.epoch);
  return {};
}

void MetaNode::stop_leading(const Error& reason) {
  log::warning("no longer leading: {}", reason.message);
  service_.reset();
  writer_.reset();
}

Result<void> MetaNode::change_role() {
  const Result<void> writable = directory_->database().check_writable();
  if (writer_ && (writer_->ending() || !writable)) {
    stop_leading(writable ? writer_->ending().value_or(Error()) : writable.error());
    return stand_by();
  }
  if (!follower_) {
    return {};
  }
  TRY(directory_->tend());
  const Follower::Ending ending = follower_->ending();
  if (ending.failure) {
    return *ending.failure;
  }
  wants_restart_ = ending.has_copy || (!writable && directory_->may_reopen());
  if (!ending.claim || !ending.claim->head) {
    return {};
  }
  Result<void> leads = lead(*ending.claim->head, ending.claim->revision);
  if (!leads && (leads.error().code == Errc::unavailable || leads.error().code == Errc::no_space)) {
    stop_leading(leads.error());  // Its disk has failed a write.
    return stand_by();
  }
  return leads;
}

// Never inside a callback of what it may destroy.
void MetaNode::review_soon() {
  next_review_.start(0s, [this] { review(); });
}

void MetaNode::review() {
  next_review_.start(meta_rpc::kTick, [this] { review(); });
  if (const Result<void> changed = failure_ ? Result<void>() : change_role(); !changed) {
    failure_ = changed.error();
  }
  if (failure_ || (!follower_ && !writer_)) {
    return;
  }
  const std::vector<std::string>& known = writer_ ? writer_->services() : follower_->services();
  if (known.empty() || known == services_) {
    return;
  }
  if (service_) {
    service_->set_services(known);
  }
  const auto own = Address::parse(following_.address);
  if (own && directory_->set_services(known) && directory_->set_address(*own)) {
    services_ = known;
  }
}

std::optional<Error> MetaNode::failure() const {
  return failure_ || !service_ ? failure_ : service_->failure();
}

bool MetaNode::wants_restart() const {
  return wants_restart_ || (service_ && service_->wants_restart());
}

void MetaNode::resign() {
  next_review_.cancel();
  service_.reset();
  if (!writer_) {
    return;
  }
  const wire::LogHeadData own = writer_->head();
  writer_.reset();
  EventLoop& loop = transport_.loop();
  auto view = loop.await<LogView>([&](auto done) { log_->read(0, 0, {}, done); });
  // Its last write may take effect between the two calls.
  for (int attempt = 0; attempt < 2 && view; ++attempt) {
    const std::optional<wire::LogHeadData> head = view->head;
    if (!head) {
      return;
    }
    LogUpdate update{.revision = view->revision, .head = *head};
    if (update.head.log != own.log || update.head.epoch != own.epoch ||
        update.head.state != wire::HeadState::led) {
      return;
    }
    update.head.state = wire::HeadState::resigned;
    update.head.stamp = Id::random();
    view = loop.await<LogView>([&](auto done) { log_->update(update, done); });
  }
}

Metrics MetaNode::metrics() const {
  Metrics metrics = service_ ? service_->metrics() : Metrics();
  if (!follower_ && !writer_) {
    return metrics;
  }
  metrics.gauge("meta_is_leader", "Whether this metadata service leads", writer_ != nullptr);
  metrics.counter("meta_takeovers_total", "Times that it has begun to lead", takeovers_);
  if (writer_) {
    metrics.gauge("meta_ready_standbys", "Standbys that could take over",
                  writer_->ready_standbys());
    metrics.gauge("meta_log_bytes", "What the log takes in etcd", writer_->head().kept_bytes);
    return metrics;
  }
  const wire::ServiceStateData state = follower_->state();
  standby_server_->describe(metrics);
  metrics.gauge("meta_has_leader", "Whether this standby hears from a leader",
                !follower_->leader().empty());
  metrics.gauge("meta_lag_seconds", "Since this standby last had all of the log",
                static_cast<double>(state.lag_ms) / 1000);
  if (!state.trouble.empty()) {
    metrics.health = Error(Errc::unavailable, state.trouble);
  }
  return metrics;
}

}  // namespace stokefs
