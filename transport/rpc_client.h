// Calls one server: connects when needed, pipelines calls, and repeats them across broken
// connections and Errc::unavailable until their deadlines. Time for which this process was stopped
// does not count.
// Belongs to one event loop. Destroying it drops waiting callbacks; no callback may destroy it.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/backoff.h"
#include "transport/common/codec.h"
#include "transport/common/handshake.h"
#include "transport/method.h"

namespace stokefs {

class RpcClient {
 public:
  struct Route {
    Transport* transport = nullptr;
    Address address;
    EventLoop* io_loop = nullptr;  // If its I/O is to be on another loop.
    Duration connect_time{};       // If not 0, it gives up on this route after so long.
    Duration idle_time{};          // If not 0, it closes the connection after so long unused.
  };

  // Asked before each attempt to connect, since a server may move.
  using Locate = std::function<Result<Route>()>;

  // `server` names it in errors: "the metadata service".
  RpcClient(EventLoop& loop, Credential credential, std::string server, Locate locate);

  // The caller bounds how many calls it has waiting.
  template <class Request, class Response>
  void call(Method<Request, Response> method, const Request& request, Deadline deadline,
            std::type_identity_t<Callback<Reply<Response>>> done,
            const std::vector<Buffer>& payload = {}, const ExpectedReply& expected = {}) {
    start({.kind = method.kind, .body = encode(request), .payload = payload, .expected = expected},
          deadline, [method, done = std::move(done)](Result<Message> reply) {
            done([&]() -> Result<Reply<Response>> {
              const Message message = TRY(std::move(reply));
              const bool borrows = method.may_borrow && message.is_borrowed;
              return Reply<Response>{
                  TRY(decode<Response>(message.body)),
                  borrows ? message.payload_in_place() : message.received_payload(), borrows,
                  message.is_unpacked};
            }());
          });
  }

  // Runs the loop until the reply comes. Not for use inside the loop's callbacks.
  template <class Request, class Response>
  Result<Response> ask(Method<Request, Response> method, const Request& request, Duration patience,
                       const std::vector<Buffer>& payload = {}) {
    return TRY(loop_.await<Reply<Response>>([&](auto done) {
             call(method, request, Clock::now() + patience, done, payload);
           }))
        .body;
  }

  // Leaves the connection and locates the server again.
  void reconnect();

  [[nodiscard]] bool is_connected() const { return channel_ && !handshake_; }

  // As a Channel's, for the present connection, which there must be.
  void move_to(EventLoop& loop) { channel_->move_to(loop); }
  Result<uint32_t> open_memory(MutableBytes memory) { return channel_->open_memory(memory); }

  // While calls wait because a connection broke or could not be made: why. Else empty.
  [[nodiscard]] std::string_view breakage() const {
    return is_broken_ ? trouble_ : std::string_view();
  }

 protected:
  // For one of several servers, any of which may lead. A connection that falls silent is then left
  // early, and a call that can wait at all waits long enough for another server to take over.
  void set_has_alternatives(bool has_any) { has_alternatives_ = has_any; }

  // Why the last connection was left. Errc::timed_out is for silence.
  [[nodiscard]] const Error& last_ending() const { return last_ending_; }
  [[nodiscard]] bool was_last_served() const { return was_served_; }

 private:
  struct Call {
    Message request;
    Deadline deadline;
    Callback<Message> done;
    bool sent = false;
    Deadline began = Clock::now();
  };

  void start(Message request, Deadline deadline, Callback<Message> done);
  void connect();
  void on_message(Message message);
  void on_handshake(ClientHandshake& handshake, const Message& message);
  void on_broken(const Error& error);
  void on_redirected(const Error& redirection);
  void check_silence(Deadline now);
  void send_unsent();
  void tick();
  void close_when_idle();
  void make_up_for_stop(Deadline now);
  void fail_calls(Deadline up_to, const Error& error);
  [[nodiscard]] std::string where() const;

  EventLoop& loop_;
  Credential credential_;
  std::string server_;
  Locate locate_;

  std::optional<Route> route_;
  std::unique_ptr<Channel> channel_;
  std::optional<ClientHandshake> handshake_;  // Set until the server has proved itself.
  bool was_accepted_ = false;
  bool is_broken_ = false;
  bool has_alternatives_ = false;
  bool was_served_ = false;  // On the present or last connection.
  Error last_ending_;
  std::map<uint64_t, Call> calls_;
  uint64_t last_call_ = 0;

  std::string trouble_;  // Why calls are waiting, if that is known.
  Deadline waiting_since_;
  Deadline ticked_;
  Deadline pinged_;
  Backoff silence_limit_;
  Backoff short_silence_limit_;
  Backoff backoff_;
  Timer retry_;
  Timer tick_;
  Timer idle_;
};

}  // namespace stokefs
