#include "daemon/http/server.h"

#include <gmock/gmock.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <future>
#include <thread>

namespace diemux::http {
namespace {

using namespace std::chrono_literals;
using testing::ContainsRegex;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

constexpr std::chrono::milliseconds kPause = 600ms;

// /echo answers with the body, /stream sends it in two chunks, /flood streams for ever, /hold never
// answers, /late answers after kPause, and /pause is silent for as long in mid-stream.
class HttpServer : public testing::Test, Handler {
 protected:
  ~HttpServer() override {
    server_->post([this] { server_->stop(0ms); });
    thread_.join();
  }

  void start(const Limits& limits = {}) {
    posix::Fd listener(socket(AF_UNIX, SOCK_STREAM, 0));
    // With no name, the kernel chooses one.
    ASSERT_EQ(bind(listener.get(), address(), sizeof address_.sun_family), 0);
    ASSERT_EQ(listen(listener.get(), 16), 0);
    getsockname(listener.get(), address(), &address_size_);
    server_.emplace(limits);
    server_->listen(std::move(listener), *this);
    thread_ = std::thread([this] { server_->run(); });
  }

  posix::Fd send_bytes(std::string_view bytes) {
    posix::Fd client(socket(AF_UNIX, SOCK_STREAM, 0));
    EXPECT_EQ(connect(client.get(), address(), address_size_), 0);
    send(client.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    return client;
  }

  static std::string read_all(const posix::Fd& client) {
    std::string all;
    std::array<char, 4096> buffer{};
    for (ssize_t count = 0; (count = read(client.get(), buffer.data(), buffer.size())) > 0;) {
      all.append(buffer.data(), count);
    }
    return all;
  }
  std::string exchange(std::string_view bytes) { return read_all(send_bytes(bytes)); }

  std::promise<void> held_;
  std::promise<void> abandoned_;

 private:
  sockaddr* address() { return reinterpret_cast<sockaddr*>(&address_); }

  std::optional<Response> screen(const Request& request) override {
    EXPECT_EQ(request.peer.uid, geteuid());
    return std::nullopt;
  }
  Response refusal(unsigned status, const std::string& message) override {
    return {.status = status, .body = message};
  }
  void handle(Request request, std::shared_ptr<Responder> responder) override {
    responder->on_abandon([this] { abandoned_.set_value(); });
    if (request.path == "/hold") return held_.set_value();
    if (request.path == "/late") {
      return server_->after(kPause, [responder] { responder->respond({.body = "late"}); });
    }
    if (request.path == "/echo") return responder->respond({.body = request.body});
    responder->begin({}, request.path == "/pause" ? "." : "");
    if (request.path == "/pause") return pause(responder);
    while (request.path == "/flood" && responder->is_open()) responder->write("more");
    responder->write(request.body);
    responder->write(request.body);
    responder->end();
  }

  void pause(const std::shared_ptr<Responder>& responder) {
    responder->write("before");
    server_->after(kPause, [responder] {
      responder->write("after");
      responder->end();
    });
  }

  sockaddr_un address_{.sun_family = AF_UNIX};
  socklen_t address_size_ = sizeof address_;
  std::optional<Server> server_;
  std::thread thread_;
};

TEST_F(HttpServer, AnswersPipelinedRequestsInOrder) {
  start();
  EXPECT_THAT(exchange("POST /stream?q HTTP/1.1\r\nContent-Length: 2\r\n\r\nab"
                       "POST /%65cho HTTP/1.1\r\nTransfer-Encoding: chunked\r\n"
                       "Expect: 100-continue\r\nConnection: close\r\n\r\n2\r\ncd\r\n0\r\n\r\n"),
              ContainsRegex("chunked\r\n\r\n2\r\nab\r\n2\r\nab\r\n0\r\n\r\n"
                            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK.*\r\n\r\ncd$"));
}

TEST_F(HttpServer, SkipsLineBreaksBetweenRequestsAndTakesAWholeUrl) {
  start();
  EXPECT_THAT(
      exchange("\r\nPOST /echo HTTP/1.1\r\nContent-Length: 2\r\n\r\nab\r\n\r\n"
               "POST HTTP://a:1/echo?q HTTP/1.1\r\nHost: a:1\r\nContent-Length: 2\r\n"
               "Connection: close\r\n\r\ncd"),
      ContainsRegex("^HTTP/1.1 200 OK\r\nDate: .* GMT\r\n.*abHTTP/1.1 200 OK.*\r\n\r\ncd$"));
}

TEST_F(HttpServer, TakesAPathAsTheHostAndACharacterSetAsTheEncoding) {
  start();
  EXPECT_THAT(exchange("POST /echo HTTP/1.1\r\nHost: /run/a.sock\r\nContent-Encoding: UTF-8\r\n"
                       "Content-Length: 2\r\nConnection: close\r\n\r\nab"),
              EndsWith("\r\n\r\nab"));
}

TEST_F(HttpServer, RefusesABodyThatItCannotDelimitOrDecode) {
  start();
  const std::pair<std::string, std::string> cases[] = {
      {"1.1\r\nHost: a\r\nHost: b", "400"},
      {"1.1\r\nContent-Length: 5\r\nContent-Length: 6", "400"},
      {"1.1\r\nContent-Length: 5\r\nTransfer-Encoding: chunked", "400"},
      {"1.1\r\nTransfer-Encoding: chunked\r\nContent-Length: 5", "400"},
      {"1.1\r\nContent-Length : 5", "400"},
      {"1.1\r\nContent-Length: -5", "400"},
      {"1.1\r\nTransfer-Encoding: gzip", "400"},
      {"1.0\r\nTransfer-Encoding: chunked", "400"},
      {"1.1\r\nTransfer-Encoding: gzip, chunked", "501.*gzip"},
      {"1.1\r\nContent-Encoding: gzip\r\nContent-Length: 5", "415.*Accept-Encoding.*'gzip'"}};
  for (const auto& [head, answer] : cases) {
    EXPECT_THAT(exchange("POST /echo HTTP/" + head + "\r\n\r\n0\r\n\r\n"),
                ContainsRegex("^HTTP/1.1 " + answer))
        << head;
  }
  EXPECT_THAT(exchange("POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;" +
                       std::string(100'000, 'x')),
              StartsWith("HTTP/1.1 431"));
}

TEST_F(HttpServer, CountsTheBytesThatHaveComeAndNotThoseThatMight) {
  start({.body_bytes = 100, .all_bodies_bytes = 100});
  const std::string chunked =
      "POST /echo HTTP/1.1\r\nConnection: close\r\n"
      "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n";
  const posix::Fd promising = send_bytes("POST /echo HTTP/1.1\r\nContent-Length: 100\r\n\r\na");
  std::vector<posix::Fd> uploads;
  while (uploads.size() < 12) uploads.push_back(send_bytes(chunked));
  for (const posix::Fd& upload : uploads) {
    send(upload.get(), "0\r\n\r\n", 5, MSG_NOSIGNAL);
    EXPECT_THAT(read_all(upload), EndsWith("\r\n\r\nab"));
  }
}

TEST_F(HttpServer, AnswersAClientThatHasClosedOnlyItsOwnHalf) {
  start();
  const posix::Fd client = send_bytes("GET /late HTTP/1.1\r\n\r\n");
  shutdown(client.get(), SHUT_WR);
  EXPECT_THAT(read_all(client), EndsWith("late"));
}

TEST_F(HttpServer, NoticesAClientThatLeavesAfterSendingMore) {
  start();
  posix::Fd holder = send_bytes("GET /hold HTTP/1.1\r\n\r\n");
  held_.get_future().wait();
  const std::string more = "\r\n" + std::string(100'000, 'x');
  send(holder.get(), more.data(), more.size(), MSG_NOSIGNAL);
  holder.reset();
  EXPECT_EQ(abandoned_.get_future().wait_for(60s), std::future_status::ready);
}

TEST_F(HttpServer, StreamsToAnOldClientWithoutChunks) {
  start();
  EXPECT_THAT(exchange("POST /stream HTTP/1.0\r\nContent-Length: 2\r\n\r\nab"),
              EndsWith("Connection: close\r\n\r\nabab"));
}

TEST_F(HttpServer, RefusesWhatBreaksALimit) {
  start({.header_bytes = 100, .body_bytes = 4, .all_bodies_bytes = 5});
  EXPECT_THAT(exchange("hello\r\n\r\n"), StartsWith("HTTP/1.1 400"));
  EXPECT_THAT(exchange("GET /" + std::string(200, 'a')), StartsWith("HTTP/1.1 431"));
  EXPECT_THAT(exchange("POST /echo HTTP/1.1\r\nContent-Length: 5\r\n\r\n12345"),
              StartsWith("HTTP/1.1 413"));
  EXPECT_THAT(exchange("POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n5\r\n12345\r\n"),
              StartsWith("HTTP/1.1 413"));
  const posix::Fd holder = send_bytes("POST /hold HTTP/1.1\r\nContent-Length: 3\r\n\r\nabc");
  held_.get_future().wait();
  EXPECT_THAT(exchange("POST /echo HTTP/1.1\r\nContent-Length: 3\r\n\r\nabc"),
              HasSubstr("too many large requests"));
}

TEST_F(HttpServer, NoticesAClientThatLeavesAndFreesItsConnection) {
  start({.connections = 1});
  posix::Fd holder = send_bytes("GET /hold HTTP/1.1\r\n\r\n");
  held_.get_future().wait();
  EXPECT_THAT(exchange(""), StartsWith("HTTP/1.1 503"));
  holder.reset();
  abandoned_.get_future().wait();
  while (!exchange("GET /echo HTTP/1.0\r\n\r\n").starts_with("HTTP/1.1 200")) {
    std::this_thread::sleep_for(10ms);
  }
}

TEST_F(HttpServer, ClosesAtOnceWhatItHasNoRoomToRefuseSlowly) {
  start({.connections = 1, .lingering = 1});
  const posix::Fd served = send_bytes("");
  const posix::Fd lingering = send_bytes("");
  const posix::Fd closed = send_bytes("");
  EXPECT_THAT(read_all(lingering), StartsWith("HTTP/1.1 503"));
  EXPECT_THAT(read_all(closed), StartsWith("HTTP/1.1 503"));
  // The answer to this one shows that the server is done with the one before.
  EXPECT_THAT(exchange(""), StartsWith("HTTP/1.1 503"));
  EXPECT_EQ(send(closed.get(), "x", 1, MSG_NOSIGNAL), -1);
}

TEST_F(HttpServer, WaitsOutAPauseAndKeepsAStreamAliveMeanwhile) {
  start({.patience = kPause / 2, .silence = 1ms});
  const posix::Fd whole = send_bytes("GET /late HTTP/1.0\r\n\r\n");
  EXPECT_THAT(exchange("GET /pause HTTP/1.0\r\n\r\n"), ContainsRegex("\r\nbefore\\.+after$"));
  EXPECT_THAT(read_all(whole), EndsWith("late"));
}

TEST_F(HttpServer, DropsAClientThatReadsNothing) {
  start({.unread_bytes = 1000});
  const posix::Fd deaf = send_bytes("GET /flood HTTP/1.1\r\n\r\n");
  abandoned_.get_future().wait();
  EXPECT_LT(read_all(deaf).size(), 2000);
}

TEST_F(HttpServer, ClosesAConnectionThatStaysSilent) {
  start({.patience = 20ms});
  EXPECT_EQ(exchange("GET /echo HTT"), "");
}

}  // namespace
}  // namespace diemux::http
