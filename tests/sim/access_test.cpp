// Bounds, alignment, undefined data and the launch itself.
#include "sim/rig.hpp"

namespace tilejit::test {
namespace {

using enum DType;

TEST_CASE("addresses are checked, unless their guard is false") {
  const bool guard = GENERATE(true, false);
  Rig rig(32);
  const auto padded = start(rig.tensor("X", f32, {4, 6}, {}, 8));
  const auto tile = rig.shared("tile", f32, 8);
  const auto held = rig.declare("held", f32, 4);
  const std::vector<std::pair<thread::Address, std::string>> cases = {
      {padded + integer(4), "out-of-bounds load of X"},  {padded + integer(-4), "out-of-bounds load of X"},
      {padded + integer(32), "out-of-bounds load of X"}, {padded + integer(2), "misaligned load of X"},
      {tile + integer(8), "out-of-bounds load of tile"}, {tile + integer(2), "misaligned load of tile"},
  };
  const auto& [address, report] = cases[GENERATE_COPY(range<std::size_t>(0, cases.size()))];
  const std::string where = rig.add(thread::ReadVector{held, address, 16, ir::boolean(guard)});
  const auto out = rig.stored(held);
  if (guard) return rig.expect_report({where + ": " + report, "block 0 of rig"});
  rig.expect_clean();
  CHECK(rig.values(out) == std::vector<double>(128, 0));
}

TEST_CASE("a variable must keep its declared range and multiple") {
  Rig rig(32);
  const ir::Var var = ir::make_var("even", i32, {0, 60}, 2);
  SECTION("kept") {
    rig.add(thread::Let{var, rig.thread() % 31 * 2});
    rig.expect_clean();
  }
  SECTION("too large") { rig.expect_report({rig.add(thread::Let{var, rig.thread() * 2}), "even is 62"}); }
  SECTION("odd") { rig.expect_report({rig.add(thread::Let{var, integer(3)}), "even is 3", "multiple of 2"}); }
  SECTION("a counter") {
    const thread::For loop{ir::make_index("k", 4), integer(0), integer(5)};
    rig.expect_report({rig.add(loop), "k is 4", "from 0 to 3"});
  }
}

TEST_CASE("register indices are checked") {
  Rig rig(32);
  const auto held = rig.declare("held", f16, 4);
  SECTION("bounds") {
    rig.add(thread::Assign{held + integer(4), ir::constant(f16, 0)});
    rig.expect_report({"out-of-bounds registers", "held"});
  }
  SECTION("alignment") {
    rig.add(thread::Move{held, held + integer(1), 2});
    rig.expect_report({"misaligned registers", "held"});
  }
}

TEST_CASE("undefined data moves freely and is reported where it matters") {
  Rig rig(32);
  const auto out = start(rig.tensor("out", i16, {32})) + rig.lane();
  const auto pair = rig.declare("pair", i16, 2), copy = rig.declare("copy", i16, 2);
  const auto tile = rig.shared("tile", i16, 64) + rig.lane() * 2;
  rig.add(thread::Assign{pair, integer(7, i16)});
  rig.add(thread::WriteVector{tile, pair, 4, ir::boolean(true)});
  rig.add(thread::ReadVector{copy, tile, 4, ir::boolean(true)});
  const Expr defined = ir::cast(i32, value_of(copy)), undefined = ir::cast(i32, value_of(copy + integer(1))) * 0;
  const auto expect = [&](const std::string& use) {
    rig.expect_report({"undefined data reaches " + use, "part of pair"});
  };

  SECTION("the defined half, and conditions that don't depend on the other") {
    rig.write(out, select(both(is_zero(undefined), is_zero(defined)), undefined, defined));
    rig.expect_clean();
    CHECK(rig.values(out.buffer) == std::vector<double>(32, 7));
  }
  SECTION("store") {
    rig.write(out, select(is_zero(undefined), defined, defined));
    expect("a store to out");
  }
  SECTION("atomic") {
    rig.add(thread::Atomic{ir::Op::add, start(rig.tensor("sum", i32, {1})), undefined, ir::boolean(true)});
    expect("a store to sum");
  }
  SECTION("address") {
    rig.read(out + undefined);
    expect("an address");
  }
  SECTION("guard") {
    rig.add(thread::Write{out, integer(1, i16), is_zero(undefined)});
    expect("a guard");
  }
  SECTION("branch") {
    rig.when(is_zero(undefined), [] {});
    expect("a branch");
  }
  SECTION("print") {
    rig.add(thread::Print{"value", {undefined}});
    expect("a print");
  }
}

TEST_CASE("a register array is undefined again each time that it is declared") {
  Rig rig(32);
  rig.repeat(2, [&](const Expr& iteration) {
    const auto held = rig.declare("held", i32, 1);
    rig.when(is_zero(iteration), [&] { rig.add(thread::Assign{held, iteration}); });
    rig.stored(held);
  });
  rig.expect_report({"undefined data", "part of held"});
}

TEST_CASE("a failed check names its line and thread") {
  Rig rig(64);
  const std::string where = rig.add(thread::Check{negation(rig.is_thread(41)), "outside the tile"});
  rig.expect_report({where + ": outside the tile (thread 41, block 0 of rig)."});
}

TEST_CASE("a launch that the GPU would refuse is refused") {
  Rig rig(32, "sm_80");
  SECTION("shared memory") {
    rig.shared("tile", u8, 200'000);
    rig.expect_report({"200000 bytes of shared memory", "sm_80"});
  }
  SECTION("an instruction of another target") {
    rig.add(thread::Signal::wgmma_fence);
    rig.expect_report({"invalid wgmma.fence", "the target doesn't have it"});
  }
  SECTION("a store through a read-only pointer") {
    rig.write(start(rig.tensor("X", f32, {1})), integer(0));
    rig.kernel().parameters[0].read_only = true;
    rig.expect_report({"X is marked read-only"});
  }
}

TEST_CASE("the seed decides how many blocks a persistent kernel has") {
  Rig rig(32);
  rig.kernel().plan.grid = {Formula{{{Formula::Code::constant, 100}}}};
  rig.kernel().plan.persistent = true;
  const auto out = rig.tensor("out", i32, {3});
  rig.when(rig.is_thread(0), [&] {
    rig.add(thread::Atomic{ir::Op::add, start(out) + (ir::ref(rig.kernel().block_count) - 1), integer(1),
                           ir::boolean(true)});
  });
  for (std::uint64_t seed = 0; seed < 3; ++seed) rig.run(seed);
  CHECK(rig.values(out) == std::vector<double>{1, 2, 3});
}

}  // namespace
}  // namespace tilejit::test
