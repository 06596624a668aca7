#include "sim/rig.hpp"

namespace tilejit::test {
namespace {

/// A warp has filled a tile of 4 x 8 with 0, 1, 2, ..., for a tensor of ones.
struct TmaReduce {
  TmaReduce() : rig(32, "sm_90a") {}

  void issue() {
    rig.when(rig.is_thread(0), [&] {
      rig.add(thread::TmaStore{map, {integer(0), integer(0)}, tile, true});
      rig.add(thread::Signal::bulk_commit);
    });
  }

  void await(thread::WaitGroup::Kind kind) {
    rig.add(thread::WaitGroup{kind, 0});
    rig.add(thread::Signal::warp_sync);
  }

  Rig rig;
  ir::Buffer sums = rig.tensor("sums", DType::f32, {4, 8}, std::vector<double>(32, 1));
  thread::Address tile = rig.filled("tile", DType::f32, counting(32));
  int map = rig.tensor_map(sums, {8, 4}, 0);
};

TEST_CASE_METHOD(TmaReduce, "TMA reduces and vector atomics need no order among them") {
  const thread::Registers ones = rig.loaded("ones", DType::f32, 4, std::vector<double>(128, 1));
  issue();
  issue();
  rig.add(thread::AddVector{start(sums) + rig.lane() % 8 * 4, ones, 16, ir::boolean(true)});
  await(thread::WaitGroup::Kind::bulk_read);
  rig.run();
  std::vector<double> want = counting(32);
  for (double& sum : want) sum = 1 + 2 * sum + 4;
  CHECK(rig.values(sums) == want);
}

TEST_CASE_METHOD(TmaReduce, "a TMA reduce races with a read or a write until the right wait") {
  SECTION("a read after the wait for its source") {
    issue();
    await(thread::WaitGroup::Kind::bulk_read);
    rig.read(start(sums));
    rig.expect_report({"race on global memory", "TMA reduce of sums"});
  }
  SECTION("a read after the wait for its target") {
    issue();
    await(thread::WaitGroup::Kind::bulk);
    rig.read(start(sums));
    rig.expect_clean();
  }
  SECTION("an earlier write") {
    rig.write(start(sums) + rig.lane(), integer(0));
    rig.barrier();
    issue();
    rig.expect_report({"missing proxy fence", "TMA reduce of sums"});
  }
}

TEST_CASE("a vector atomic is aligned, and of a form that the target has") {
  const auto add = [](std::string_view target, int first, const std::vector<std::string>& report) {
    Rig rig(32, target);
    const ir::Buffer sums = rig.tensor("sums", DType::f32, {8}, counting(8));
    const thread::Registers terms = rig.loaded("terms", DType::f32, 4, counting(128));
    rig.add(thread::AddVector{start(sums) + integer(first), terms, 16, ir::boolean(true)});
    rig.expect_report(report);
  };
  add("sm_90", 2, {"misaligned vector atomic of sums"});
  add("sm_80", 0, {"the target doesn't have it"});
}

TEST_CASE("an address's step is added in 64 bits, as the GPU adds it") {
  Rig rig(32);
  const ir::Buffer x = rig.tensor("x", DType::f32, {8}, counting(8));
  // In 32 bits these would wrap round to 0.
  const Expr lowest = integer(std::numeric_limits<int>::min());
  rig.read({x, lowest, lowest});
  rig.expect_report({"out-of-bounds load of x"});
}

}  // namespace
}  // namespace tilejit::test
