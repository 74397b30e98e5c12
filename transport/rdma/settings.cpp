#include "transport/rdma/settings.h"

#include <cstdlib>

#include "core/text.h"

namespace stokefs::rdma {
namespace {

Result<std::optional<uint8_t>> number_from(const char* variable, unsigned least, unsigned most) {
  const char* given = std::getenv(variable);
  if (given == nullptr || *given == '\0') {
    return {std::nullopt};
  }
  const std::string text = lower_case(given);
  const auto number = text.starts_with("0x") ? parse_number<unsigned>(text.substr(2), 16)
                                             : parse_number<unsigned>(text);
  if (!number || *number < least || *number > most) {
    return fail(Errc::invalid, "{} is {}, and must be a number from {} to {}", variable,
                quote(given), least, most);
  }
  return {static_cast<uint8_t>(*number)};
}

}  // namespace

Result<Settings> Settings::from_environment() {
  Settings settings;
  settings.type_of_service = TRY(number_from("STOKEFS_RDMA_TOS", 0, 255));
  settings.ack_timeout =
      TRY(number_from("STOKEFS_RDMA_ACK_TIMEOUT", 1, 31)).value_or(settings.ack_timeout);
  settings.retries = TRY(number_from("STOKEFS_RDMA_RETRIES", 0, 7)).value_or(settings.retries);
  return settings;
}

}  // namespace stokefs::rdma
