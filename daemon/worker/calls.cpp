#include "daemon/worker/calls.h"

#include "daemon/protocol/text.h"

namespace diemux::worker {

InfoReply to_reply(const kernels::DieInfo& info) {
  InfoReply reply{.total_bytes = info.total_bytes,
                  .free_bytes = info.free_bytes,
                  .allocated_bytes = info.allocated_bytes};
  protocol::put_text(reply.name, info.name);
  protocol::put_text(reply.bus_id, info.bus_id);
  protocol::put_text(reply.uuid, info.uuid);
  return reply;
}

kernels::DieInfo from_reply(const InfoReply& reply) {
  return {.name = protocol::get_text(reply.name),
          .bus_id = protocol::get_text(reply.bus_id),
          .uuid = protocol::get_text(reply.uuid),
          .total_bytes = reply.total_bytes,
          .free_bytes = reply.free_bytes,
          .allocated_bytes = reply.allocated_bytes};
}

}  // namespace diemux::worker
