// Ties a message kind to the types of its request and reply.
#pragma once

#include <cstdint>

#include "core/buffer.h"

namespace stokefs {

// Every method must be safe to repeat: a request is sent again after a broken connection.
template <class Request, class Response>
struct Method {
  uint16_t kind;
  bool may_borrow = false;  // Its callers can do with a borrowed payload.
};

template <class Response>
struct Reply {
  Response body;
  Buffer payload;
  bool is_borrowed = false;  // Both as for a Message.
  bool is_unpacked = false;
};

}  // namespace stokefs
