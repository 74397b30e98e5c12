#include "transport/common/codec.h"

#include "transport/common/common_generated.h"

stokefs::wire::Uid flatbuffers::Pack(const stokefs::Id& id) {
  return std::bit_cast<stokefs::wire::Uid>(id);
}

stokefs::Id flatbuffers::UnPack(const stokefs::wire::Uid& id) {
  return std::bit_cast<stokefs::Id>(id);
}

namespace stokefs {

std::string encode_error(const Error& error) {
  return encode(
      wire::FailureData{.code = static_cast<uint16_t>(error.code), .message = error.message});
}

Error decode_error(const std::string& encoded) {
  auto failure = decode<wire::FailureData>(encoded);
  if (!failure) {
    return failure.error();
  }
  const auto code = static_cast<Errc>(failure->code);
  // One of a later release passes too, and counts as Errc::io does.
  const bool may_travel = failure->code > 0 && failure->code <= UINT8_MAX &&
                          code != Errc::interrupted && code != Errc::not_loaded;
  return {may_travel ? code : Errc::io, std::move(failure->message)};
}

}  // namespace stokefs
