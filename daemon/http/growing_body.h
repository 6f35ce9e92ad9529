#pragma once

// A request's body, for Beast's parser. Beast's own takes all the memory that a header announces.

#include <boost/asio/buffer.hpp>
#include <boost/beast/http/message.hpp>
#include <boost/optional.hpp>
#include <new>
#include <string>

namespace diemux::http {

struct GrowingBody {
  using value_type = std::string;

  class reader {
   public:
    template <typename Header>
    reader(Header& /*header*/, std::string& body) : body_(body) {}

    void init(const boost::optional<std::uint64_t>& /*size*/, boost::system::error_code& error) {
      error = {};
    }
    std::size_t put(boost::asio::const_buffer bytes, boost::system::error_code& error) {
      error = {};
      try {
        body_.append(static_cast<const char*>(bytes.data()), bytes.size());
        return bytes.size();
      } catch (const std::bad_alloc&) {
        error = make_error_code(boost::system::errc::not_enough_memory);
        return 0;
      }
    }
    void finish(boost::system::error_code& error) { error = {}; }

   private:
    std::string& body_;
  };
};

}  // namespace diemux::http
