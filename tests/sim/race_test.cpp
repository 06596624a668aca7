// Races, barriers and deadlocks.
#include "sim/rig.hpp"

namespace tilejit::test {
namespace {

using enum DType;
using thread::Signal;

TEST_CASE("neighbours' data needs a barrier, in shared and in global memory") {
  const bool in_shared = GENERATE(true, false);
  Rig rig(64);
  const auto data = in_shared ? rig.shared("data", u8, 64) : start(rig.tensor("data", u8, {64}));
  const std::string race = in_shared ? "race on shared memory" : "race on global memory";
  const std::string written = rig.write(data + rig.thread(), rig.thread());
  SECTION("a thread's own byte") {
    rig.write(data + rig.thread(), rig.read(data + rig.thread()));
    rig.expect_clean();
  }
  SECTION("read after write") {
    rig.when(rig.is_thread(3), [&] { rig.read(data + integer(2)); });
    rig.expect_report({race, "thread 3's load of data", "thread 2's store of data at " + written});
  }
  SECTION("a warp sync orders its own lanes") {
    rig.add(Signal::warp_sync);
    rig.read(data + (rig.thread() ^ integer(31)));
    rig.expect_clean();
  }
  SECTION("a warp sync orders no other warp") {
    rig.add(Signal::warp_sync);
    rig.read(data + (rig.thread() ^ integer(32)));
    rig.expect_report({race});
  }
  SECTION("a shuffle orders nothing") {
    rig.add(thread::Shuffle{ir::make_var("other"), rig.thread(), 1});
    rig.read(data + (rig.thread() ^ integer(1)));
    rig.expect_report({race});
  }
  SECTION("write after read") {
    rig.barrier();
    rig.read(data + (integer(63) - rig.thread()));
    rig.write(data + rig.thread(), rig.thread());
    rig.expect_report({race, "load of data"});
  }
  SECTION("two writes of one value") {
    rig.barrier();
    rig.write(data + rig.thread() / 2, integer(1));
    rig.expect_report({race});
  }
}

TEST_CASE("one unordered reader is found among thousands of ordered reads") {
  Rig rig(128);
  const auto data = rig.filled("data", u8, counting(16));
  const auto read_all = [&] {
    rig.repeat(40, [&](const Expr& i) {
      rig.read(data + i % 15);
      rig.add(Signal::warp_sync);
    });
  };
  rig.when(rig.is_thread(100), [&] { rig.read(data + integer(15)); });
  read_all();
  rig.when(less(rig.thread(), integer(96)), [&] { rig.add(thread::Barrier{1, 96}); });
  rig.when(rig.is_thread(0), [&] { rig.write(data + integer(15), integer(1)); });
  rig.expect_report({"race on shared memory", "thread 100's load"});
}

TEST_CASE("order passes along a chain of barriers") {
  Rig rig(96);
  const auto data = rig.shared("data", i32, 1);
  rig.when(rig.is_thread(0), [&] { rig.write(data, integer(1)); });
  rig.when(less(rig.thread(), integer(64)), [&] { rig.add(thread::Barrier{1, 64}); });
  rig.when(less_equal(integer(32), rig.thread()), [&] { rig.add(thread::Barrier{2, 64}); });
  rig.read(data);
  rig.expect_clean();
}

TEST_CASE("atomics race with plain accesses but not with each other") {
  const bool synchronised = GENERATE(true, false);
  Rig rig(128);
  const auto counter = rig.filled("counter", i32, {0});
  const auto out = rig.tensor("out", i32, {128});
  const ir::Var ticket = ir::make_var("ticket");
  rig.add(thread::Atomic{ir::Op::add, counter, integer(1), ir::boolean(true), ticket});
  if (synchronised) rig.barrier();
  rig.write(start(out) + ir::ref(ticket), rig.read(counter));
  if (!synchronised) return rig.expect_report({"race on shared memory", "atomic update of counter"});
  rig.expect_clean();
  CHECK(rig.values(out) == std::vector<double>(128, 128));
}

TEST_CASE("cp.async lands at the wait for its group") {
  Rig rig(32, "sm_80");
  const auto source = rig.tensor("source", i32, {250}, counting(250));
  const auto tile = rig.shared("tile", i32, 256);
  const auto held = rig.declare("held", i32, 4);
  rig.repeat(2, [&](const Expr& group) {
    const Expr first = group * 128 + rig.lane() * 4;
    const Expr bytes = minimum(maximum(integer(250) - first, integer(0)), integer(4)) * 4;
    rig.add(thread::AsyncCopy{tile + first, start(source) + first, 16, bytes});
    rig.add(Signal::async_copy_commit);
  });
  const auto wait = [&](int pending) { rig.add(thread::WaitGroup{thread::WaitGroup::Kind::async_copy, pending}); };
  const auto read = [&](int group, int flip) {
    rig.add(thread::ReadVector{held, tile + ((rig.lane() ^ integer(flip)) * 4 + 128 * group), 16, ir::boolean(true)});
  };
  SECTION("and fills what it doesn't read with zeros") {
    wait(1);
    read(0, 0);
    wait(0);
    rig.barrier();
    read(1, 31);
    const auto out = rig.stored(held);
    rig.expect_clean();
    const auto values = rig.values(out);
    CHECK(std::vector(values.begin(), values.begin() + 10) ==
          std::vector<double>{0, 0, 0, 0, 248, 249, 0, 0, 244, 245});
  }
  SECTION("not before") {
    wait(1);
    read(1, 0);
    rig.expect_report({"cp.async of tile", "may still be in flight"});
  }
  SECTION("for other threads only after a barrier that follows the wait") {
    rig.barrier();
    wait(0);
    read(0, 1);
    rig.expect_report({"cp.async of tile", "may still be in flight"});
  }
}

TEST_CASE("a proxy fence covers a cp.async only after its wait") {
  const bool waits_first = GENERATE(true, false);
  Rig rig(32);
  const auto source = rig.tensor("source", i32, {32}), out = rig.tensor("out", i32, {32});
  const auto tile = rig.shared("tile", i32, 32);
  const thread::WaitGroup wait{thread::WaitGroup::Kind::async_copy, 0};
  rig.add(thread::AsyncCopy{tile + rig.lane(), start(source) + rig.lane(), 4, integer(4)});
  rig.add(Signal::async_copy_commit);
  if (waits_first) rig.add(wait);
  rig.add(Signal::proxy_fence);
  rig.add(wait);
  rig.barrier();
  rig.when(rig.is_thread(0), [&] { rig.add(thread::TmaStore{rig.tensor_map(out, {32}, 0), {integer(0)}, tile}); });
  rig.add(Signal::bulk_commit);
  rig.add(thread::WaitGroup{thread::WaitGroup::Kind::bulk_read, 0});
  waits_first ? rig.expect_clean() : rig.expect_report({"missing proxy fence", "cp.async of tile"});
}

TEST_CASE("a barrier that some threads skip is a deadlock") {
  Rig rig(128);
  std::string where;
  rig.when(less(rig.thread(), integer(64)), [&] { where = rig.add(thread::Barrier{1, 128}); });
  rig.expect_report({where + ": deadlock", "threads 0-63 wait", "barrier 1 has 64 of its 128 threads"});
}

TEST_CASE("warps that wait for a barrier at different instructions can't use bar.sync") {
  const bool waits_apart = GENERATE(false, true);
  Rig rig(64);
  for (const int warp : {0, 1})
    rig.when(equal(rig.thread() / 32, integer(warp)), [&] { rig.add(thread::Barrier{1, 64, waits_apart}); });
  waits_apart ? rig.expect_clean() : rig.expect_report({"wait for barrier 1 at different instructions"});
}

TEST_CASE("pacing barriers make warps take turns but order no memory") {
  Rig rig(64);
  const auto out = start(rig.tensor("out", i32, {1}));
  const Expr warp = rig.thread() / 32;
  const auto take_turn = [&](const std::function<void()>& body) {
    rig.add(thread::Pace{warp + 1, 64, true});
    rig.when(is_zero(rig.lane()), body);
    rig.add(thread::Pace{integer(2) - warp, 64, false});
  };
  const auto let_warp_1_start = [&] { rig.when(is_zero(warp), [&] { rig.add(thread::Pace{integer(2), 64, false}); }); };
  SECTION("turns") {
    let_warp_1_start();
    take_turn([&] {
      const ir::Var ticket = ir::make_var("ticket");
      rig.add(thread::Atomic{ir::Op::add, out, integer(1), ir::boolean(true), ticket});
      rig.add(thread::Check{equal(ir::ref(ticket) % 2, integer(1) - warp), "out of turn"});
    });
    rig.expect_clean();
  }
  SECTION("memory") {
    let_warp_1_start();
    take_turn([&] { rig.write(out, warp); });
    rig.expect_report({"race on global memory"});
  }
  SECTION("nobody starts") {
    take_turn([] {});
    rig.expect_report({"deadlock", "barrier 1 has 32 of its 64 threads"});
  }
}

TEST_CASE("setmaxnreg must stay within the block's registers") {
  const int consumers = GENERATE(232, 240);
  Rig rig(384);
  rig.when(less(rig.thread(), integer(256)), [&] { rig.add(thread::SetRegisters{consumers, true}); });
  rig.when(less_equal(integer(256), rig.thread()), [&] { rig.add(thread::SetRegisters{40, false}); });
  consumers == 232 ? rig.expect_clean() : rig.expect_report({"deadlock", "setmaxnreg", "register budget"});
}

}  // namespace
}  // namespace tilejit::test
