// Roles run side by side, and events order what they do.
#include <fmt/format.h>

#include "language/rig.hpp"

namespace tilejit::test {
namespace {

constexpr int width = 64;

/// A tile's way from a giver to a taker, and back.
struct Handshake {
  void give(const T::Expr& iteration, const std::function<void()>& body) const {
    T::If(iteration > 0, [&] { T::wait(free); });
    body();
    T::set(full);
  }
  void take(const std::function<void()>& body) const {
    T::wait(full);
    body();
    T::set(free);
  }

  T::Event full{"full"};
  T::Event free{"free"};
};

/// What running one block of these two roles reports.
using RoleBody = std::function<void(const Handshake&, const T::Tile&)>;
std::string fault_of(const Device& device, const RoleBody& giver, const RoleBody& taker) {
  const auto function = [&] {
    for (auto block : T::Kernel(1)) {
      const Handshake events;
      const auto tile = T::alloc_shared({width}, T::f32, "tile");
      T::Role("giver", {.threads = 64}, [&] { giver(events, tile); });
      T::Role("taker", {.threads = 64}, [&] { taker(events, tile); });
    }
  };
  try {
    Jit("faulty", function)().on(device).launch({});
  } catch (const Error& error) {
    return error.what();
  }
  return "none";
}

}  // namespace

TEST_CASE("a role hands rows to another through a tile or a tensor") {
  Rig rig;
  for (const bool in_tensor : {false, true}) {
    for (const int threads : {32, 128}) {
      CAPTURE(in_tensor, threads);
      rig.check([&] {
        const auto x = rig.input({10, width}, T::f32, [](int row, int column) { return row + column; });
        const auto count = rig.input({1}, T::i32, 5);
        const auto y = rig.output({2, width}, T::f32, [](int b, int j) { return 25 * b + 10 + 5 * (width - 1 - j); });
        const T::Buffer workspace = T::alloc_global({2, width}, T::f32);
        for (auto b : T::Kernel(2)) {
          const T::Buffer rows = in_tensor ? workspace : T::alloc_shared({2, width}, T::f32);
          const auto iterations = count(0);
          const Handshake events;
          T::Role("giver", {.threads = threads}, [&] {
            for (auto k : T::Pipelined(iterations))
              events.give(k, [&] { T::copy(x(5 * b + k, T::all), rows(b, T::all)); });
            T::wait(events.free);
          });
          T::Role("taker", {.threads = 96}, [&] {
            const auto own = T::alloc_shared({width}, T::f32), sum = T::alloc_fragment({width}, T::f32);
            T::clear(sum);
            for (auto k : T::Pipelined(iterations)) {
              events.take([&] { T::copy(rows(b, T::all), own); });
              for (auto j : T::Parallel(width)) sum(j) += own(width - 1 - j);
            }
            T::copy(sum, y(b, T::all));
          });
        }
      });
    }
  }
}

TEST_CASE("a value keeps what it read before an event") {
  Rig rig;
  for (const bool in_tensor : {false, true}) {
    rig.check_block(128, [&] {
      const T::Buffer box = in_tensor ? T::alloc_global({1}, T::i32) : T::alloc_shared({1}, T::i32);
      const auto y = rig.output({3}, T::i32, Values{7, 8, 9});
      const Handshake events;
      T::Role("taker", {}, [&] {
        for (auto k : T::Serial(3)) {
          T::wait(events.full);
          const auto value = box(0);
          T::set(events.free);
          y(k) = value;
        }
      });
      T::Role("giver", {}, [&] {
        for (auto k : T::Serial(3)) events.give(k, [&] { box(0) = 7 + k; });
        T::wait(events.free);
      });
    });
  }
}

TEST_CASE("a role multiplies operands that another makes, and both have pipelines") {
  Rig rig;
  constexpr int steps = 3;
  const auto product = [](int row, int column) {
    int sum = 0;
    for (int k = 0; k < steps * width; ++k) sum += 2 * scattered(row, k) * scattered(k, column);
    return sum;
  };
  for (const int threads : {32, 128}) {  // the first leaves the second role off a warpgroup's boundary
    CAPTURE(threads);
    rig.check_block(128, [&] {
      const auto A = rig.input({width, steps * width}, T::f16, scattered);
      const auto B = rig.input({steps * width, width}, T::f16, scattered);
      const auto C = rig.output({width, width}, T::f32, product);
      const auto doubled = T::alloc_shared({width, width}, T::f16);
      const Handshake events;
      T::Role("doubler", {.threads = threads}, [&] {
        const auto a = T::alloc_shared({width, width}, T::f16);
        for (auto k : T::Pipelined(steps)) {
          T::copy(A(0, k * width), a);
          events.give(k, [&] {
            for (auto [i, j] : T::Parallel(width, width)) doubled(i, j) = 2 * a(i, j);
          });
        }
        T::wait(events.free);
      });
      T::Role("multiplier", {}, [&] {
        const auto b = T::alloc_shared({width, width}, T::f16), c = T::alloc_fragment({width, width}, T::f32);
        T::clear(c);
        for (auto k : T::Pipelined(steps)) {
          T::copy(B(k * width, 0), b);
          events.take([&] { T::gemm(doubled, b, c); });
        }
        T::copy(c, C);
      });
    });
  }
}

TEST_CASE("order passes along a chain of roles, and one that takes no part runs beside them") {
  Rig rig;
  rig.check_block(128, [&] {
    const auto x = rig.input({8, width}, T::f16, scattered);
    const auto y = rig.output({8, width}, T::f16, scattered);
    const auto total = rig.output({8}, T::f32, width);
    const auto tile = T::alloc_shared({8, width}, T::f16);
    const T::Event loaded, passed;
    T::Role("last", {.threads = 64}, [&] { T::wait(passed), T::copy(tile, y); });
    T::Role("middle", {.threads = 32}, [&] { T::wait(loaded), T::set(passed); });
    T::Role("apart", {.threads = 256}, [&] {
      const auto ones = T::alloc_fragment({width, 8}, T::f32), sums = T::alloc_fragment({8}, T::f32);
      T::fill(ones, 1);
      T::reduce_sum(ones, sums, {.dim = 0});
      T::copy(sums, total);
    });
    T::Role("first", {.threads = 32}, [&] { T::copy(x, tile), T::set(loaded); });
  });
}

TEST_CASE("a missing or surplus event is reported with its line") {
  const Device device = Device::open(GENERATE("interpreter", "sim:sm_90a", "sim:sm_80"));
  CAPTURE(device.name());
  const auto at = [](int line) { return contains(fmt::format("roles_test.cpp:{}", line)); };
  const int set_line = __LINE__ + 3;
  const auto sets = [](int count) {
    return [=](const Handshake& events, const T::Tile&) {
      for (auto k : T::Serial(count)) T::set(events.full);
    };
  };
  const int wait_line = __LINE__ + 3;
  const auto waits = [](int count) {
    return [=](const Handshake& events, const T::Tile&) {
      for (auto k : T::Serial(count)) T::wait(events.full);
    };
  };
  CHECK(fault_of(device, sets(1), waits(1)) == "none");
  CHECK_THAT(fault_of(device, sets(0), waits(1)), contains("deadlock") && contains("full isn't set") && at(wait_line));
  CHECK_THAT(fault_of(device, sets(1), waits(2)), contains("deadlock") && at(wait_line));
  CHECK_THAT(fault_of(device, sets(1), waits(0)), contains("race on the event full: the block ends") && at(set_line));
  CHECK_THAT(fault_of(device, sets(2), waits(2)), contains("race on the event full: it is set again") && at(set_line));

  const auto waits_first = [](const Handshake& events, const T::Tile&) { T::wait(events.free), T::set(events.full); };
  const auto takes = [](const Handshake& events, const T::Tile&) { events.take([] {}); };
  CHECK_THAT(fault_of(device, waits_first, takes), contains("full isn't set") && contains("free isn't set"));
}

TEST_CASE("the simulator reports a tile that is touched on the wrong side of an event") {
  const Device device = Device::open(GENERATE("sim:sm_90a", "sim:sm_80"));
  const auto sets_early = [](const Handshake& events, const T::Tile& tile) { T::set(events.full), T::clear(tile); };
  const auto fills = [](const Handshake& events, const T::Tile& tile) { T::wait(events.full), T::fill(tile, 1); };
  CHECK_THAT(fault_of(device, sets_early, fills),
             contains("race on shared memory") && contains(fmt::format("roles_test.cpp:{}", __LINE__ - 3)));
}

}  // namespace tilejit::test
