// Turns FlatBuffers objects (the generated ...Data types) into bytes and back.
#pragma once

#include <flatbuffers/flatbuffers.h>

#include <string>

#include "core/bytes.h"
#include "core/result.h"

namespace stokefs {

template <class Data>
std::string encode(const Data& data) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(Data::TableType::Pack(builder, &data));
  return std::string(text_of({builder.GetBufferPointer(), builder.GetSize()}));
}

// The root table of 8-byte-aligned bytes, or null if they are malformed.
template <class Table>
const Table* verified_root(Bytes bytes) {
  flatbuffers::Verifier verifier(bytes.data(), bytes.size());
  return bytes.size() >= sizeof(uint64_t) && verifier.VerifyBuffer<Table>(nullptr)
             ? flatbuffers::GetRoot<Table>(bytes.data())
             : nullptr;
}

// The verifier checks only that a vector's length is aligned, not its elements.
template <class Element>
bool is_aligned(const flatbuffers::Vector<const Element*>* vector) {
  return vector == nullptr || reinterpret_cast<uintptr_t>(vector->Data()) % alignof(Element) == 0;
}

template <class Data>
Result<Data> decode(const std::string& encoded) {
  const auto* table = verified_root<typename Data::TableType>(bytes_of(encoded));
  if (table == nullptr) {
    return fail(Errc::damaged, "a message or record is malformed");
  }
  Data data;
  table->UnPackTo(&data);
  return data;
}

std::string encode_error(const Error& error);
Error decode_error(const std::string& encoded);

}  // namespace stokefs
