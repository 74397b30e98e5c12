#include "meta/database/syncer.h"

namespace stokefs {

void Syncer::when_durable(Callback<void> done) {
  if (database_.has_log() || database_.writes() == durable_writes_) {
    done({});
    return;
  }
  waiting_.emplace_back(database_.writes(), std::move(done));
  sync();
}

void Syncer::sync() {
  if (waiting_.empty() || thread_.unfinished() > 0) {
    return;
  }
  thread_.submit<void>([this] { return database_.sync(); },
                       [this, writes = database_.writes()](const Result<void>& synced) {
                         durable_writes_ = synced ? writes : durable_writes_;
                         for (; !waiting_.empty() && waiting_.front().first <= writes;
                              waiting_.pop_front()) {
                           waiting_.front().second(synced);
                         }
                         sync();
                       });
}

}  // namespace stokefs
