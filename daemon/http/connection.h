#pragma once

// One client's connection. Private to server.cpp, so that Beast is compiled once.

// Boost 1.74 uses std::exchange without including its header.
#include <utility>
// clang-format off
#include <boost/asio/generic/stream_protocol.hpp>
// clang-format on
#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <array>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <memory>
#include <optional>
#include <string>

#include "daemon/http/growing_body.h"
#include "daemon/http/server.h"
#include "daemon/http/wire.h"

namespace diemux::http {

namespace asio = boost::asio;
namespace beast = boost::beast;
using Socket = asio::generic::stream_protocol::socket;
using ErrorCode = boost::system::error_code;

// What all connections of a server share.
struct Load {
  Limits limits;
  std::size_t connections = 0;
  std::size_t answering = 0;
  std::size_t body_bytes = 0;
};

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, Handler& handler, Load& load)
      : socket_(std::move(socket)),
        timer_(socket_.get_executor()),
        handler_(handler),
        load_(load),
        peer_(peer_of(socket_.native_handle())),
        buffer_(load.limits.header_bytes + kReadBytes) {
    ++load_.connections;
  }
  ~Connection() {
    leave_request();
    --load_.connections;
  }

  void start() {
    const Limits& limits = load_.limits;
    if (load_.connections <= limits.connections) return read_head();
    const Response refusal = handler_.refusal(
        503, fmt::format("the daemon has {} connections already", limits.connections));
    if (load_.connections <= limits.connections + limits.lingering) return refuse(refusal);
    // Nothing keeps this connection, so its descriptor is free before the next is accepted.
    const std::string bytes = whole(refusal);
    ::send(socket_.native_handle(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  }

 private:
  // How long a refused client may go on sending, so that it gets to read the refusal.
  static constexpr std::chrono::seconds kLinger{2};
  static constexpr std::size_t kReadBytes = 16 << 10;
  static constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";

  // Belongs to one request, so that a late call cannot touch the next one's answer.
  class Exchange : public Responder {
   public:
    explicit Exchange(const std::shared_ptr<Connection>& connection)
        : connection_(connection), number_(connection->answered_) {}

    void respond(const Response& response) override {
      if (is_open()) connection_->respond(response);
    }
    void begin(const Response& response, std::string_view keep_alive) override {
      if (is_open()) connection_->begin(response, keep_alive);
    }
    void write(std::string_view bytes) override {
      if (is_open() && !bytes.empty()) connection_->write_chunk(bytes);
    }
    void end() override {
      if (is_open()) connection_->complete(connection_->knows_chunks_ ? "0\r\n\r\n" : "");
    }
    bool is_open() const override {
      return connection_->answered_ == number_ && connection_->socket_.is_open();
    }
    void on_abandon(std::function<void()> callback) override {
      if (is_open()) connection_->on_abandon_ = std::move(callback);
    }

   private:
    std::shared_ptr<Connection> connection_;
    std::uint64_t number_;
  };

  void read_head() {
    knows_chunks_ = wants_body_ = true;
    has_begun_ = is_half_closed_ = false;
    close_after(load_.limits.patience);
    skip_empty_lines();
  }

  // Some clients end a body with a line break that they do not count.
  void skip_empty_lines() {
    buffer_.consume(std::min(buffered().find_first_not_of("\r\n"), buffer_.size()));
    if (buffer_.size() > 0) return parse_head();
    socket_.async_read_some(buffer_.prepare(kReadBytes),
                            [self = shared_from_this()](ErrorCode error, std::size_t count) {
                              self->buffer_.commit(count);
                              error ? self->close() : self->skip_empty_lines();
                            });
  }

  std::string_view buffered() const {
    return {static_cast<const char*>(buffer_.data().data()), buffer_.size()};
  }

  void parse_head() {
    parser_.emplace();
    parser_->header_limit(static_cast<std::uint32_t>(load_.limits.header_bytes));
    parser_->body_limit(load_.limits.body_bytes);
    beast::http::async_read_header(socket_, buffer_, *parser_,
                                   [self = shared_from_this()](ErrorCode error, std::size_t) {
                                     error ? self->on_read_error(error) : self->on_head();
                                   });
  }

  void on_head() {
    const auto& head = parser_->get();
    request_ = {.method = std::string(head.method_string()),
                .path = path_of({head.target().data(), head.target().size()}),
                .peer = peer_};
    for (const auto& field : head) {
      add_header(request_, std::string(field.name_string()), std::string(field.value()));
    }
    knows_chunks_ = head.version() >= 11;
    keep_alive_ = knows_chunks_ && head.keep_alive();
    wants_body_ = head.method() != beast::http::verb::head;

    if (const std::optional<Objection> objection = object_to_head(request_, !knows_chunks_)) {
      Response refusal = handler_.refusal(objection->status, objection->message);
      if (objection->status == 415) refusal.headers["Accept-Encoding"] = "identity";
      return refuse(refusal);
    }
    const std::size_t size = parser_->content_length().value_or(0);
    // Beast 1.74 can miss its own limit when it reads the headers alone.
    if (size > load_.limits.body_bytes) return on_read_error(beast::http::error::body_limit);
    if (const std::optional<Response> refusal = handler_.screen(request_)) return refuse(*refusal);
    if (!has_room_for(size)) return;
    if (knows_chunks_ && beast::iequals(head[beast::http::field::expect], "100-continue")) {
      send(kContinue);
    }
    close_after(load_.limits.patience);
    parser_->eager(true);
    read_body();
  }

  // Refuses the request otherwise. Large bodies cannot keep a small one out.
  bool has_room_for(std::size_t size) {
    const Limits& limits = load_.limits;
    if (size <= limits.body_bytes / 256 ||
        load_.body_bytes - body_bytes_ + size <= limits.all_bodies_bytes) {
      return true;
    }
    refuse(503, "too many large requests are in progress");
    return false;
  }

  void read_body() {
    const std::size_t size = parser_->get().body().size();
    if (!has_room_for(size)) return;
    count_body(size);
    if (parser_->is_done()) return on_body();
    beast::http::async_read_some(socket_, buffer_, *parser_,
                                 [self = shared_from_this()](ErrorCode error, std::size_t) {
                                   error ? self->on_read_error(error) : self->read_body();
                                 });
  }

  void on_body() {
    request_.body = std::move(parser_->get().body());
    parser_.reset();
    timer_.cancel();
    is_answering_ = true;
    ++load_.answering;
    watch_for_departure();
    const auto exchange = std::make_shared<Exchange>(shared_from_this());
    try {
      handler_.handle(std::move(request_), exchange);
    } catch (const std::exception& error) {
      spdlog::error("a request failed: {}", error.what());
      exchange->respond(handler_.refusal(500, error.what()));
    }
  }

  void on_read_error(ErrorCode code) {
    using beast::http::error;
    const Limits& limits = load_.limits;
    if (code == error::body_limit) {
      refuse(413, fmt::format("the request's body is over {} bytes", limits.body_bytes));
    } else if (code == boost::system::errc::not_enough_memory) {
      refuse(503, "the daemon has no memory left for this request's body");
    } else if (code == error::header_limit || code == error::buffer_overflow) {
      refuse(431, fmt::format("the request's headers are over {} bytes", limits.header_bytes));
    } else if (code.category() == ErrorCode(error::bad_method).category() &&
               code != error::end_of_stream && code != error::partial_message) {
      refuse(400, "this is not a valid HTTP request: " + code.message());
    } else {
      close();
    }
  }

  // Bytes that come meanwhile are the client's next request, which waits for its turn.
  void watch_for_departure() {
    const bool can_read = !is_half_closed_ && buffer_.size() + kReadBytes <= buffer_.max_size();
    const auto event = can_read ? Socket::wait_read : Socket::wait_error;
    socket_.async_wait(event,
                       [self = shared_from_this(), can_read, number = answered_](ErrorCode error) {
                         if (error || number != self->answered_ || !self->socket_.is_open()) return;
                         can_read ? self->read_ahead() : self->close();
                       });
  }

  void read_ahead() {
    const ssize_t count =
        recv(socket_.native_handle(), buffer_.prepare(kReadBytes).data(), kReadBytes, MSG_DONTWAIT);
    if (count < 0 && errno != EAGAIN) return close();
    if (count > 0) buffer_.commit(count);
    if (count == 0) is_half_closed_ = true;
    if (count == 0 && !is_sending_) plan_for_silence();
    watch_for_departure();
  }

  void plan_for_silence() {
    if (!filler_.empty()) return after(load_.limits.silence, &Connection::fill_silence);
    if (is_half_closed_ && !peer_.uid && !has_begun_)
      after(load_.limits.silence, &Connection::probe);
  }

  // A client may close its half and still wait for the answer. Over TCP that looks just as if it
  // had left, until something is sent to it.
  void probe() { knows_chunks_ ? send(kContinue) : close(); }

  void refuse(unsigned status, const std::string& message) {
    refuse(handler_.refusal(status, message));
  }

  void refuse(const Response& response) {
    keep_alive_ = false;
    parser_.reset();
    respond(response);
  }

  std::string head_of(const Response& response) const {
    const auto reason = beast::http::obsolete_reason(beast::http::int_to_status(response.status));
    std::string head =
        fmt::format("HTTP/1.1 {} {}\r\nDate: {}\r\nContent-Type: {}\r\n", response.status,
                    std::string(reason), current_date(), response.content_type);
    for (const auto& [name, value] : response.headers) head += name + ": " + value + "\r\n";
    return keep_alive_ ? head : head + "Connection: close\r\n";
  }

  // Up to its `more_body`.
  std::string whole(const Response& response) const {
    std::size_t size = response.body.size();
    for (std::size_t i = 0; response.more_body && i < response.more_body->size(); ++i) {
      size += (*response.more_body)[i].size();
    }
    return fmt::format("{}Content-Length: {}\r\n\r\n{}", head_of(response), size,
                       wants_body_ ? std::string_view(response.body) : "");
  }

  void respond(const Response& response) {
    const std::string start = whole(response);
    if (wants_body_) pieces_ = response.more_body;
    next_piece_ = 0;
    complete(start);
  }

  void begin(const Response& response, std::string_view filler) {
    filler_ = filler;
    has_begun_ = true;
    send(head_of(response) + (knows_chunks_ ? "Transfer-Encoding: chunked\r\n\r\n" : "\r\n"));
  }

  void write_chunk(std::string_view bytes) {
    if (queued_.size() > load_.limits.unread_bytes) return close();
    send(knows_chunks_ ? fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes) : std::string(bytes));
  }

  void complete(std::string_view last_bytes) {
    ++answered_;
    on_abandon_ = nullptr;
    filler_.clear();
    is_complete_ = has_begun_ = true;
    send(last_bytes);
  }

  void send(std::string_view bytes) {
    queued_ += bytes;
    if (!is_sending_) send_more();
  }

  void send_more() {
    if (sent_ == sending_.size()) {
      while (queued_.empty() && pieces_ && next_piece_ < pieces_->size()) {
        queued_ = (*pieces_)[next_piece_++];
      }
      sending_ = std::exchange(queued_, {});
      sent_ = 0;
    }
    is_sending_ = !sending_.empty();
    if (!is_sending_) return on_all_sent();
    close_after(load_.limits.patience);
    socket_.async_write_some(asio::buffer(sending_) + sent_,
                             [self = shared_from_this()](ErrorCode error, std::size_t count) {
                               self->sent_ += count;
                               error ? self->close() : self->send_more();
                             });
  }

  void on_all_sent() {
    if (is_answering_) timer_.cancel();
    plan_for_silence();
    if (!std::exchange(is_complete_, false)) return;
    pieces_.reset();
    leave_request();
    ErrorCode ignored;
    socket_.cancel(ignored);
    if (keep_alive_) return read_head();
    socket_.shutdown(Socket::shutdown_send, ignored);
    close_after(kLinger);
    discard_input();
  }

  void discard_input() {
    buffer_.clear();
    socket_.async_read_some(buffer_.prepare(kReadBytes),
                            [self = shared_from_this()](ErrorCode error, std::size_t) {
                              error ? self->close() : self->discard_input();
                            });
  }

  void count_body(std::size_t bytes) {
    load_.body_bytes += bytes - std::exchange(body_bytes_, bytes);
  }

  void leave_request() {
    count_body(0);
    if (std::exchange(is_answering_, false)) --load_.answering;
  }

  // Replaces whatever the timer was set for.
  void after(std::chrono::milliseconds delay, void (Connection::*action)()) {
    timer_.expires_after(delay);
    timer_.async_wait([self = shared_from_this(), action, due = timer_.expiry()](ErrorCode error) {
      if (!error && self->timer_.expiry() == due) (*self.*action)();
    });
  }

  void close_after(std::chrono::milliseconds delay) { after(delay, &Connection::close); }

  void fill_silence() {
    if (socket_.is_open()) write_chunk(filler_);
  }

  void close() {
    ErrorCode ignored;
    socket_.close(ignored);
    timer_.cancel();
    leave_request();
    if (on_abandon_) asio::post(socket_.get_executor(), std::exchange(on_abandon_, nullptr));
  }

  Socket socket_;
  asio::steady_timer timer_;
  Handler& handler_;
  Load& load_;
  Peer peer_;
  std::uint64_t answered_ = 0;

  beast::flat_buffer buffer_;
  std::optional<beast::http::request_parser<GrowingBody>> parser_;
  Request request_;
  std::size_t body_bytes_ = 0;
  bool knows_chunks_ = true;
  bool keep_alive_ = false;
  bool wants_body_ = true;
  bool is_answering_ = false;
  bool has_begun_ = false;       // The answer has.
  bool is_half_closed_ = false;  // The client will send no more.
  std::function<void()> on_abandon_;

  std::string filler_;  // The keep-alive of a stream that has begun and not ended.
  std::string queued_;
  std::string sending_;
  std::size_t sent_ = 0;                                    // Of sending_.
  std::shared_ptr<const std::vector<std::string>> pieces_;  // They follow queued_.
  std::size_t next_piece_ = 0;
  bool is_sending_ = false;
  bool is_complete_ = false;  // The answer's last bytes are among those.
};

}  // namespace diemux::http
