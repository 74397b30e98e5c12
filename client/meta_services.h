// Asks each of a cluster's metadata services how it is.
#pragma once

#include "meta/protocol/protocol.h"
#include "transport/cluster_file.h"

namespace stokefs {

struct ServiceReport {
  std::string address;
  Result<wire::ServiceStateData> state = Error();

  // "leader", "standby", "copying" or "down".
  [[nodiscard]] std::string_view role() const;

  // Why it could not take over. Empty if it could, or leads.
  [[nodiscard]] std::string trouble() const;
};

// Those in the file, and those that they or `known` name, in order. None for a service that is
// alone. It takes a moment if one is silent.
Result<std::vector<ServiceReport>> ask_meta_services(const ClusterFile& file,
                                                     std::span<const std::string> known);

}  // namespace stokefs
