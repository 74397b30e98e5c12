// Ties a message kind to the types of its request and reply.
#pragma once

#include <cstdint>

#include "core/buffer.h"

namespace stokefs {

// Every method must be safe to repeat: a request is sent again after a broken connection.
template <class Request, class Response>
struct Method {
  uint16_t kind;
};

template <class Response>
struct Reply {
  Response body;
  Buffer payload;
};

}  // namespace stokefs
