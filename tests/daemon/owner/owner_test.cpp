// The real owner, with a server and workers written here.

#include "daemon/owner/owner.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "daemon/owner/confinement.h"
#include "daemon/owner/leftovers.h"
#include "daemon/owner/listener.h"
#include "daemon/owner/model_folders.h"
#include "daemon/protocol/bulletin.h"
#include "daemon/protocol/shared_memory.h"
#include "daemon/protocol/slot_policy.h"
#include "daemon/protocol/text.h"

namespace diemux::owner {
namespace {

namespace fs = std::filesystem;
using protocol::Channel;
using protocol::ControlRequest;
using protocol::VisitRequest;
using testing::HasSubstr;
using testing::ThrowsMessage;

class InFolder : public testing::Test {
 protected:
  InFolder() {
    std::string pattern = "/tmp/diemux-owner-XXXXXX";
    folder = mkdtemp(pattern.data());
    fs::permissions(folder, fs::perms(0755));
  }
  ~InFolder() override { fs::remove_all(folder); }

  std::string make(const std::string& name) const {
    fs::create_directories((folder / name).parent_path());
    std::ofstream(folder / name) << name;
    return folder / name;
  }

  fs::path folder;
};

ControlRequest group_of(std::initializer_list<std::uint32_t> dies) {
  ControlRequest request{.region_bytes = protocol::kPageBytes};
  for (const std::uint32_t die : dies) request.dies[request.die_count++] = die;
  return request;
}

template <typename Record>
bool arrives(const Record& record) {
  auto ends = Channel::pair();
  ends.first.send(record);
  return ends.second.template receive<Record>().has_value();
}

TEST(Records, AreRefusedOutOfRange) {
  EXPECT_TRUE(arrives(group_of({3, 15})));
  EXPECT_FALSE(arrives(group_of({})));
  EXPECT_FALSE(arrives(group_of({3, 3})));
  EXPECT_FALSE(arrives(group_of({32})));
  EXPECT_FALSE(arrives(group_of({1, 17})));
  EXPECT_FALSE(arrives(ControlRequest{.die_count = 17, .region_bytes = 4096}));
  EXPECT_FALSE(arrives(ControlRequest{.die_count = 1, .region_bytes = 4097}));
  EXPECT_FALSE(arrives(ControlRequest{.die_count = 1, .region_bytes = 1ULL << 40}));
  EXPECT_FALSE(arrives(ControlRequest{ControlRequest::Kind{5}, 1, {}, 4096}));
  EXPECT_TRUE(arrives(ControlRequest{.kind = ControlRequest::Kind::kStartWorker, .dies = {3, 15}}));
  EXPECT_FALSE(
      arrives(ControlRequest{.kind = ControlRequest::Kind::kStartWorker, .dies = {3, 32}}));

  ControlRequest open{.kind = ControlRequest::Kind::kOpenModel};
  EXPECT_FALSE(arrives(open));
  open.path.fill('a');
  EXPECT_FALSE(arrives(open));
  open.path.back() = '\0';
  EXPECT_TRUE(arrives(open));

  EXPECT_TRUE(arrives(VisitRequest{.die = 15}));
  EXPECT_FALSE(arrives(VisitRequest{.die = 32}));
  EXPECT_FALSE(arrives(VisitRequest{.kind = VisitRequest::Kind{3}}));
  EXPECT_FALSE(arrives(VisitRequest{.urgency = protocol::kMaxUrgency + 1}));
  EXPECT_FALSE(arrives(VisitRequest{.patience_ms = protocol::kMaxPatienceMs + 1}));
}

TEST(Records, AreRefusedAtTheWrongSize) {
  auto ends = Channel::pair();
  ends.first.send(protocol::Release{});
  EXPECT_FALSE(ends.second.receive<VisitRequest>());
  ends.first.send(VisitRequest{});
  EXPECT_FALSE(ends.second.receive<protocol::Release>());
}

TEST(SharedMemory, KeepsItsSizeAndItsSoleWriter) {
  const posix::Fd fd = protocol::make_shared_memory("test", 1);
  const protocol::Mapping writer(fd.get(), protocol::Mapping::Access::kSoleWriter);
  const protocol::Mapping reader(fd.get(), protocol::Mapping::Access::kRead);
  writer.as<int>() = 7;
  EXPECT_EQ(reader.as<int>(), 7);
  EXPECT_NE(ftruncate(fd.get(), 0), 0);
  EXPECT_THROW(protocol::Mapping(fd.get(), protocol::Mapping::Access::kWrite), std::system_error);
}

using ModelFolders = InFolder;

TEST_F(ModelFolders, GiveTheirModelsAndNothingElse) {
  const std::vector<std::string> folders{folder / "models/"};
  EXPECT_TRUE(open_in_model_folders(folders, make("models/deep/é.gguf")));
  fs::create_symlink("deep/é.gguf", folder / "models/alias.gguf");
  EXPECT_TRUE(open_in_model_folders(folders, folder / "models/alias.gguf"));
  EXPECT_THAT([&] { open_in_model_folders(folders, folder / "models/none.gguf"); },
              ThrowsMessage<std::exception>(HasSubstr("No such file")));

  fs::create_symlink(make("other.gguf"), folder / "models/link.gguf");
  ASSERT_EQ(mkfifo((folder / "models/pipe.gguf").c_str(), 0600), 0);
  make("models/notes.txt");
  make("models2/a.gguf");
  for (const char* name : {"other.gguf", "missing.gguf", "models/../other.gguf", "models2/a.gguf",
                           "models/link.gguf", "models/pipe.gguf", "models/notes.txt"}) {
    EXPECT_THAT([&] { open_in_model_folders(folders, folder / name); },
                ThrowsMessage<std::exception>(HasSubstr("model folders")))
        << name;
  }
}

using Listeners = InFolder;

TEST_F(Listeners, ReplaceOnlyAStaleSocket) {
  const std::string path = folder / "run/socket";
  {
    const UnixListener first(path, "");
    EXPECT_EQ(fs::status(path).permissions(), fs::perms(0660));
    EXPECT_THAT([&] { UnixListener(path, ""); },
                ThrowsMessage<std::exception>(HasSubstr("already listening")));
    fs::create_hard_link(path, folder / "stale");
  }
  EXPECT_FALSE(fs::exists(path));
  EXPECT_NO_THROW(UnixListener(folder / "stale", ""));

  const std::string precious = make("precious");
  EXPECT_THAT([&] { UnixListener(precious, ""); },
              ThrowsMessage<std::exception>(HasSubstr("not a socket")));
  EXPECT_TRUE(fs::exists(precious));
  EXPECT_THAT([&] { UnixListener(folder / std::string(200, 'a'), ""); },
              ThrowsMessage<std::exception>(HasSubstr("longer than")));
}

TEST_F(Listeners, NeedAHostAndAPort) {
  EXPECT_TRUE(listen_on_tcp("127.0.0.1:0"));
  for (const char* address : {"8080", ":8080", "127.0.0.1:", "127.0.0.1:65536"}) {
    EXPECT_THAT([&] { listen_on_tcp(address); },
                ThrowsMessage<std::exception>(HasSubstr("HOST:PORT")));
  }
}

// Two swapped dies whose device nodes are plain files. A worker locks its node, and the lock lasts
// as long as any copy of the descriptor: it stands for what the driver keeps until it cleans up.
class SwappedDies : public InFolder {
 protected:
  class Board final : public barswap::Slot {
   public:
    explicit Board(SwappedDies& test) : Slot(2, test.first_holder), test_(test) {}
    bool exclusive() const override { return true; }

   private:
    void move(std::optional<std::uint32_t>, std::optional<std::uint32_t> to) override {
      test_.log() << "slot " << to.value() << ", open:" << (test_.is_open(0) ? " 0" : "")
                  << (test_.is_open(1) ? " 1" : "") << '\n';
    }
    SwappedDies& test_;
  };

  class Nodes final : public Driver {
   public:
    explicit Nodes(SwappedDies& test) : test_(test) {}
    std::string attach(std::uint32_t die) override {
      test_.log() << "attach " << die << '\n';
      return test_.node(die);
    }
    void first_visit_ended() override {}
    void detach(std::uint32_t die) override { test_.log() << "detach " << die << '\n'; }

   private:
    SwappedDies& test_;
  };

  void SetUp() override {
    if (geteuid() != 0) GTEST_SKIP() << "only root can confine workers";
    for (const char* name : {"nvidia0", "nvidia1"}) fs::permissions(make(name), fs::perms(0600));
  }

  std::ofstream log() const { return std::ofstream(folder / "log", std::ios::app); }
  std::string node(std::uint32_t die) const { return folder / ("nvidia" + std::to_string(die)); }
  bool is_open(std::uint32_t die) const {
    return flock(posix::Fd(open(node(die).c_str(), O_RDONLY)).get(), LOCK_EX | LOCK_NB) != 0;
  }

  // Opens what nodes it can at its first visit, and leaves their numbers in the region.
  int work(protocol::WorkerStart start) const {
    const protocol::Mapping region(start.region.get(), protocol::Mapping::Access::kWrite);
    const protocol::Mapping page(start.bulletin.get(), protocol::Mapping::Access::kRead);
    for (std::uint32_t visits = 0;; ++visits) {
      start.owner.send(protocol::Release{visits, 1});
      protocol::wait_readable(start.doorbell.fd(), protocol::kNever);
      start.doorbell.answer();
      if (page.as<protocol::Bulletin>().dies[start.die].retire != 0) return 0;
      for (std::uint32_t die = 0; die < 2 && visits == 0; ++die) {
        const bool opened = flock(open(node(die).c_str(), O_RDWR), LOCK_EX | LOCK_NB) == 0;
        if (opened) region.bytes()[start.member] |= std::byte(1 << die);
      }
      start.replies.ring();
    }
  }

  // Returns the log. The owner takes over signals, so it gets a process of its own.
  std::string run_with(const std::function<int(protocol::ServerStart)>& server,
                       const std::function<bool(int)>& ends_well = testing::ExitedWithCode(0)) {
    std::fflush(nullptr);
    const pid_t owner = fork();
    if (owner == 0) own(server);
    int status = 0;
    waitpid(owner, &status, 0);
    EXPECT_TRUE(ends_well(status)) << status;
    std::ostringstream text;
    text << std::ifstream(folder / "log").rdbuf();
    fs::remove(folder / "log");
    return text.str();
  }

  [[noreturn]] void own(const std::function<int(protocol::ServerStart)>& server) try {
    _exit(run({.slot = std::make_unique<Board>(*this),
               .dies = {0, 1},
               .one_die_reason = one_die_reason,
               .driver = std::make_unique<Nodes>(*this),
               .guard_dies = true,
               .first_confined_uid = first_uid,
               .driver_files = folder / "nvidia",
               .restart_server = true,
               .server = server,
               .worker = [this](protocol::WorkerStart start) { return work(std::move(start)); }}));
  } catch (const std::exception& error) {
    log() << error.what() << '\n';
    _exit(1);
  }

  std::string one_die_reason;
  std::optional<std::uint32_t> first_holder;
  // An owner retires every worker with these ids, so no other test or daemon may have them.
  uid_t first_uid = 200'000 + getpid() % 10'000 * protocol::kMaxDies;
};

// Returns the refusal.
std::string ask(Channel& control, const ControlRequest& request, std::vector<posix::Fd>& got) {
  control.send(request);
  return protocol::get_text(control.receive<protocol::ControlReply>(&got).value().refusal);
}

// Gives each die its first visit, and returns the group's descriptors.
std::vector<posix::Fd> start_both(Channel& control) {
  std::vector<posix::Fd> got;
  ask(control, group_of({0, 1}), got);
  Channel group(posix::Fd(dup(got.at(protocol::kGroupChannel).get())));
  const protocol::Bell replies(posix::Fd(dup(got.at(protocol::kGroupReplies).get())));
  for (std::uint32_t die = 0; die < 2; ++die) {
    group.send(VisitRequest{VisitRequest::Kind::kVisit, die, 1, 1, 60'000});
    protocol::wait_readable(replies.fd(), protocol::kNever);
    replies.answer();
  }
  return got;
}

TEST_F(SwappedDies, OutliveAKilledOwnerAndAreRetiredInTheSlotByTheNext) {
  const auto kill_the_owner = [](protocol::ServerStart start) {
    start_both(start.control);
    return kill(getppid(), SIGKILL);
  };
  run_with(kill_the_owner, testing::KilledBySignal(SIGKILL));
  EXPECT_EQ(find_confined_workers(first_uid).size(), 2U);
  first_holder = 1;
  // Die 1 has the slot, so it goes first, and die 0 is still open when the slot reaches it.
  EXPECT_EQ(run_with([](protocol::ServerStart) { return 0; }), "slot 0, open: 0\n");
  EXPECT_THAT(find_confined_workers(first_uid), testing::IsEmpty());
  EXPECT_FALSE(is_open(0));
}

TEST_F(SwappedDies, PassFromAKilledServerToTheNextWhichHoldsNoDriverFile) {
  const std::string seen = run_with([this](protocol::ServerStart start) {
    if (start.restarts == 0) {
      start_both(start.control);
      raise(SIGKILL);
    }
    log() << "kept " << start.kept_groups.at(0).dies.size() << ", driver files "
          << copy_descriptors(getpid(), (folder / "nvidia").native()).size() << '\n';
    return 0;
  });
  EXPECT_THAT(seen, HasSubstr("attach 1\nkept 2, driver files 0\nslot "));
}

TEST_F(SwappedDies, GetNoMoreServersAfterFiveHaveDiedBeforeServing) {
  const auto dies = [this](protocol::ServerStart start) {
    log() << start.restarts;
    if (start.restarts == 2) start.control.send(ControlRequest{ControlRequest::Kind::kServing});
    return raise(SIGKILL);
  };
  EXPECT_EQ(run_with(dies, testing::ExitedWithCode(1)),
            "01234567the server was killed by signal 9 (Killed)\n");
}

TEST_F(SwappedDies, AreBoundConfinedAndCleanedUpInTheSlotEvenAfterACrash) {
  const std::string seen = run_with([this](protocol::ServerStart start) {
    std::vector<posix::Fd> got = start_both(start.control);
    Channel group(std::move(got.at(protocol::kGroupChannel)));
    const protocol::Mapping region(got[protocol::kGroupRegion].get(),
                                   protocol::Mapping::Access::kRead);
    log() << "nodes " << int(region.bytes()[0]) << ' ' << int(region.bytes()[1]) << '\n';

    const protocol::Mapping page(start.bulletin.get(), protocol::Mapping::Access::kRead);
    // Two swaps and two whole visits. If the second had not ended, die 1 could be retired first.
    while (page.as<protocol::Bulletin>().event_count < 4) usleep(1000);
    kill(page.as<protocol::Bulletin>().dies[0].pid, SIGKILL);
    const protocol::DieNews lost = group.receive<protocol::DieNews>().value();
    return lost.die == 0 && protocol::get_text(lost.cause).find("signal 9") != std::string::npos
               ? 0
               : 1;
  });
  EXPECT_EQ(seen,
            "slot 0, open:\nattach 0\nslot 1, open: 0\nattach 1\nnodes 1 2\n"
            "slot 0, open: 0 1\nslot 1, open: 1\n"
            "slot 0, open:\ndetach 0\nslot 1, open:\ndetach 1\n");
  struct stat status {};
  ASSERT_EQ(stat(node(1).c_str(), &status), 0);
  EXPECT_EQ(status.st_uid, 0U);
}

TEST_F(SwappedDies, AreRefusedIfTakenUnknownOrBeyondTheOlderModule) {
  const auto server = [this](protocol::ServerStart start) {
    std::vector<posix::Fd> got;
    for (const std::uint32_t die : {1, 1, 2, 0}) {
      log() << '[' << ask(start.control, group_of({die}), got) << "]\n";
    }
    return 0;
  };
  one_die_reason = "older module";
  EXPECT_EQ(run_with(server),
            "[]\n[die 1 cannot be used: another model is on it]\n"
            "[die 2 cannot be used: this rig has no such die]\n"
            "[die 0 cannot be used: older module]\n");
}

}  // namespace
}  // namespace diemux::owner
