#include "kernels/cpu/host.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace diemux::kernels::cpu {
namespace {

class Host : public testing::Test {
 protected:
  ~Host() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  }

  const std::string root = testing::TempDir() + "host_test_" + std::to_string(getpid());
};

TEST_F(Host, MemoryIsTheLeastOfTheHostAndEveryEnclosingCgroup) {
  write("/proc/meminfo", "MemTotal: 900 kB\nMemAvailable:    100 kB\n");
  write("/proc/self/cgroup", "4:memory:/old\n0::/outer/inner\n");
  write("/sys/fs/cgroup/outer/inner/memory.max", "max\n");
  EXPECT_EQ(available_bytes(root), 102400U);

  write("/sys/fs/cgroup/outer/memory.max", "9000\n");
  write("/sys/fs/cgroup/outer/memory.current", "8000\n");
  write("/sys/fs/cgroup/outer/memory.stat", "anon 5000\ninactive_file 2000\nactive_file 1000\n");
  EXPECT_EQ(available_bytes(root), 4000U);

  write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n");
  write("/sys/fs/cgroup/memory/memory.usage_in_bytes", "500\n");
  EXPECT_EQ(available_bytes(root), 2500U);
}

TEST_F(Host, TheFastestCoresComeFirstAndEqualOnesAllCount) {
  const std::vector<int> cores{0, 1, 2, 3};
  EXPECT_EQ(fastest_cores(cores, 1, root), cores);
  for (const int core : cores) {
    write("/sys/devices/system/cpu/cpu" + std::to_string(core) + "/cpu_capacity",
          core % 2 == 1 ? "1024\n" : "400\n");
  }
  EXPECT_EQ(fastest_cores(cores, 1, root), std::vector({1, 3}));
  EXPECT_EQ(fastest_cores(cores, 3, root), cores);
}

}  // namespace
}  // namespace diemux::kernels::cpu
