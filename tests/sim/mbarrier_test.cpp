#include "sim/rig.hpp"

namespace tilejit::test {
namespace {

using enum DType;
using thread::Signal;

/// Two consumer warps sum five rows that a producer thread loads through two slots.
struct Ring {
  int expected_bytes = 256;
  int releases = 2;
  int consumer_parity = 0;
  int producer_parity = 1;
  int consumer_iterations = 5;
  bool syncs_before_release = true;
  bool fences_initialisation = true;

  Rig rig{96};
  ir::Buffer out = rig.tensor("out", i32, {64});

  Rig& build() {
    const int map = rig.tensor_map(rig.tensor("X", i32, {5, 64}, counting(5 * 64)), {64, 1}, 0);
    const auto slots = rig.shared("slots", i32, 128), full = rig.shared("full", u64, 2),
               empty = rig.shared("empty", u64, 2);
    rig.when(rig.is_thread(0), [&] {
      rig.repeat(2, [&](const Expr& slot) {
        rig.add(thread::MbarrierInit{full + slot, 1});
        rig.add(thread::MbarrierInit{empty + slot, releases});
      });
      if (fences_initialisation) rig.add(Signal::mbarrier_fence);
    });
    rig.barrier();
    rig.when(rig.is_thread(64), [&] {
      rig.repeat(5, [&](const Expr& iteration) {
        rig.add(thread::MbarrierWait{empty + iteration % 2, (iteration / 2 + producer_parity) % 2});
        rig.add(thread::MbarrierArrive{full + iteration % 2, expected_bytes});
        rig.add(thread::TmaLoad{slots + iteration % 2 * 64, map, {integer(0), iteration}, full + iteration % 2});
      });
    });
    rig.when(less(rig.thread(), integer(64)), [&] {
      const auto sum = rig.loaded("sum", i32, 1, std::vector<double>(64));
      rig.repeat(consumer_iterations, [&](const Expr& iteration) {
        rig.add(thread::MbarrierWait{full + iteration % 2, (iteration / 2 + consumer_parity) % 2});
        rig.add(thread::Assign{sum, value_of(sum) + rig.read(slots + (iteration % 2 * 64 + rig.thread()))});
        if (syncs_before_release) rig.add(Signal::warp_sync);
        rig.when(is_zero(rig.lane()), [&] { rig.add(thread::MbarrierArrive{empty + iteration % 2}); });
      });
      rig.write(start(out) + rig.thread(), value_of(sum));
    });
    return rig;
  }
};

TEST_CASE_METHOD(Ring, "a ring of mbarriers hands slots back and forth") {
  build().expect_clean();
  for (int column = 0; column < 64; ++column) CHECK(rig.values(out)[column] == 640 + 5 * column);
}

TEST_CASE_METHOD(Ring, "faults in a ring are reported") {
  SECTION("too few bytes") {
    expected_bytes = 128;
    build().expect_report({"wrong byte count", "mbarrier full", "expects 128 bytes, but its TMA loads bring 256"});
  }
  SECTION("too many bytes") {
    expected_bytes = 512;
    build().expect_report({"deadlock", "threads 0-63 wait", "expects 512 bytes, but its TMA loads bring 256"});
  }
  SECTION("too many arrivals are awaited") {
    releases = 3;
    build().expect_report({"deadlock", "thread 64 waits", "mbarrier empty", "lacks 1 of its 3 arrivals"});
  }
  SECTION("too few arrivals are awaited") {
    releases = 1;
    build().expect_report({"mbarrier_test.cpp:"});
  }
  SECTION("the producer's parity") {
    producer_parity = 0;
    build().expect_report({"deadlock"});
  }
  SECTION("the consumers' parity") {
    consumer_parity = 1;
    build().expect_report({"mbarrier_test.cpp:"});
  }
  SECTION("lane 0 speaks for lanes that it hasn't met") {
    syncs_before_release = false;
    build().expect_report({"mbarrier_test.cpp:"});
  }
  SECTION("a load that nobody waits for") {
    consumer_iterations = 4;
    build().expect_report({"exits while this TMA load of slots may still be in flight"});
  }
  SECTION("no fence after the initialisation") {
    fences_initialisation = false;
    build().expect_report({"missing fence between the initialisation of the mbarrier full"});
  }
}

TEST_CASE("a TMA load's tile is off limits until the wait, and needs a fence after ordinary writes") {
  Rig rig(32);
  const auto source = rig.tensor("X", i32, {32}, counting(32));
  const auto tile = rig.shared("tile", i32, 32), full = rig.mbarrier("full", 1);
  const auto load = [&] {
    rig.add(Signal::warp_sync);
    rig.when(rig.is_thread(0), [&] {
      rig.add(thread::MbarrierArrive{full, 128});
      rig.add(thread::TmaLoad{tile, rig.tensor_map(source, {32}, 0), {integer(0)}, full});
    });
    rig.add(Signal::warp_sync);
  };
  SECTION("a barrier is no wait") {
    load();
    rig.read(tile + rig.lane());
    rig.expect_report({"TMA load of tile", "may still be in flight"});
  }
  SECTION("an unfenced write to the tile") {
    rig.write(tile + rig.lane(), rig.lane());
    load();
    rig.expect_report({"missing proxy fence", "store of tile"});
  }
  SECTION("an ordinary write to the tensor") {
    rig.write(start(source) + rig.lane(), rig.lane());
    rig.add(Signal::proxy_fence);
    load();
    rig.expect_report({"missing proxy fence", "store of X"});
  }
  SECTION("a wait that the barrier has outrun") {
    load();
    rig.add(thread::MbarrierWait{full, integer(1)});
    rig.expect_report({"wrong parity or a missed phase"});
  }
  SECTION("an mbarrier whose space was reused") {
    rig.when(rig.is_thread(0), [&] { rig.write(full, integer(0)); });
    load();
    rig.expect_report({"has been overwritten"});
  }
}

}  // namespace
}  // namespace tilejit::test
