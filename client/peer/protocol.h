// The methods that a mount serves to its peers. messages.fbs describes their messages.
// A refusal with Errc::busy is no fault: it tells the caller to ask a server.
#pragma once

#include "client/peer/messages_generated.h"
#include "meta/protocol/protocol.h"
#include "transport/common/credential.h"

namespace stokefs::peer {

constexpr Method<wire::PingRequestData, wire::EmptyData> kPing{80};
constexpr Method<wire::BlocksRequestData, wire::BlocksReplyData> kGetBlocks{81};
constexpr Method<wire::PeerSegmentRequestData, wire::PlacementsData> kGetSegment{82};

constexpr size_t kMaxOpenCalls = 4096;  // On one connection.

// Only holders of the same grant, or of the cluster's key, can work it out. No server accepts it.
inline Credential credential_among_peers(const Credential& own) {
  return {.key = own.secret().derive({bytes_of("stokefs peers")}), .encrypts = own.encrypts};
}

}  // namespace stokefs::peer
