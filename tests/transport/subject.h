// The transport that rpc_test.cpp examines. Each test program is linked with one.
#pragma once

#include "transport/common/channel.h"

namespace stokefs {

std::unique_ptr<Transport> make_subject(EventLoop& loop);

// Where it can listen.
std::string subject_host();

}  // namespace stokefs
