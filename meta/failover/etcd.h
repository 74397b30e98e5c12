// What the metadata services need of etcd. Thread-safe; its calls block.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/clock.h"
#include "core/result.h"

namespace stokefs {

class Etcd {
 public:
  struct Range {
    std::string first;
    std::string end;   // Empty for the first key alone.
    size_t limit = 0;  // 0 for none.
  };

  struct Record {
    std::string key;
    std::string value;
    int64_t revision = 0;  // Of its last change.
  };

  // With a guard, it only reads `read_instead` unless that key has that revision, which is 0 for
  // one that is missing.
  struct Transaction {
    std::string guard;
    int64_t guard_revision = 0;
    std::vector<Range> erased;
    std::vector<Record> written;
    std::vector<Range> read;
    std::vector<Range> read_instead;
  };

  struct Outcome {
    bool has_succeeded = false;
    int64_t revision = 0;
    std::vector<Record> records;
  };

  virtual ~Etcd() = default;

  // After an error it may still take effect, at any time.
  virtual Result<Outcome> transact(const Transaction& transaction) = 0;

  // Has etcd forget what its keys held before that revision.
  virtual Result<void> compact(int64_t revision) = 0;
};

struct EtcdOptions {
  std::vector<std::string> urls;
  std::string ca_file;
  std::string certificate_file;
  std::string key_file;
};

// Through etcd's JSON gateway. It stays with one member until that fails a call.
Result<std::shared_ptr<Etcd>> open_etcd(const EtcdOptions& options);

}  // namespace stokefs
