// Channels hand tiles from one role to others.
#include <fmt/format.h>

#include "language/rig.hpp"

namespace tilejit::test {
namespace {

constexpr int slot_side = 64;

void fill_slot(const T::Channel& channel, const std::function<void()>& body) {
  T::acquire(channel);
  body();
  T::commit(channel);
}

void read_slot(const T::Channel& channel, const std::function<void()>& body) {
  T::wait(channel);
  body();
  T::release(channel);
}

/// What running one block of two roles with two channels reports.
using ChannelUser = std::function<void(const T::Channel& there, const T::Channel& back)>;
std::string channel_fault(const Device& device, const ChannelUser& first, const ChannelUser& second) {
  const auto function = [&] {
    for (auto block : T::Kernel(1)) {
      const T::Channel there("there", {}, {.slots = 2}), back("back");
      T::Role("first", {.threads = 64}, [&] { first(there, back); });
      T::Role("second", {.threads = 32}, [&] { second(there, back); });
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

TEST_CASE("a channel's loops may have no iterations") {
  Rig rig;
  rig.check_block(32, [&] {
    const auto out = rig.output({1}, T::f32, sentinel);
    const T::Channel turns("turns");
    T::Role("writer", {.threads = 32}, [&] {
      for ([[maybe_unused]] auto k : T::Serial(0)) fill_slot(turns, [] {});
    });
    T::Role("reader", {.threads = 32}, [&] {
      const auto values = T::alloc_fragment({64}, T::f32);
      T::clear(values);
      for (auto k : T::Serial(0)) read_slot(turns, [&] { T::copy(values(T::slice(k % 2, 1)), out); });
    });
  });
}

TEST_CASE("every reader of a channel gets every slot, however it was filled") {
  Rig rig;
  enum class Way { copy, halves, loop, copy_and_loop, by_turns };
  constexpr int steps = 5;
  for (const Way way : {Way::copy, Way::halves, Way::loop, Way::copy_and_loop, Way::by_turns}) {
    for (const int slots : {1, 3}) {
      CAPTURE(way, slots);
      rig.check_block(128, [&] {
        const auto x = rig.input({steps * 16, slot_side}, T::f32, scattered);
        const auto tile = T::alloc_shared({16, slot_side}, T::f32);
        const T::Channel channel("rows", {tile}, {.slots = slots});
        T::Role("writer", {.threads = 64}, [&] {
          const auto by_copy = [&](const T::Expr& k) { T::copy(x(16 * k, 0), tile); };
          const auto by_loop = [&](const T::Expr& k) {
            for (auto [i, j] : T::Parallel(16, slot_side)) tile(i, j) = T::max(x(16 * k + i, j), -100);
          };
          for (auto k : T::Serial(steps)) {
            if (way == Way::by_turns) {
              T::If(k % 2 == 0, [&] { fill_slot(channel, [&] { by_copy(k); }); }).Else([&] {
                fill_slot(channel, [&] { by_loop(k); });
              });
              continue;
            }
            T::acquire(channel);
            if (way == Way::copy || way == Way::copy_and_loop) by_copy(k);
            if (way == Way::loop) by_loop(k);
            if (way == Way::copy_and_loop) tile(0, 0) = tile(0, 0) * 1;
            if (way == Way::halves) {
              for (auto half : T::Serial(2)) T::copy(x(16 * k + 8 * half, 0), tile(T::slice(8 * half, 8), T::all));
            }
            T::commit(channel);
          }
        });
        for (const int threads : {32, 96}) {
          const auto y = rig.output({steps * 16, slot_side}, T::f32, scattered);
          T::Role("", {.threads = threads}, [&] {
            for (auto k : T::Serial(steps)) read_slot(channel, [&] { T::copy(tile, y(16 * k, 0)); });
          });
        }
      });
    }
  }
}

TEST_CASE("a value keeps what it read before its slot was released") {
  Rig rig;
  rig.check_block(128, [&] {
    const auto y = rig.output({4}, T::i32, Values{7, 8, 9, 10});
    const auto box = T::alloc_shared({1}, T::i32);
    const T::Channel channel("box", {box});
    T::Role("writer", {.threads = 32}, [&] {
      for (auto k : T::Serial(4)) fill_slot(channel, [&] { box(0) = 7 + k; });
    });
    T::Role("reader", {}, [&] {
      for (auto k : T::Serial(4)) {
        T::wait(channel);
        const auto value = box(0);
        T::release(channel);
        y(k) = value;
      }
    });
  });
}

TEST_CASE("a persistent GEMM has a loading role, first or last, and two that multiply in turn") {
  Rig rig;
  constexpr int steps = 3, tiles = 5;
  const auto product = [](int row, int column) {
    int sum = 0;
    for (int k = 0; k < steps * slot_side; ++k) sum += scattered(row, k) * scattered(k, column);
    return sum;
  };
  for (const bool loads_first : {false, true}) {
    CAPTURE(loads_first);
    rig.check([&] {
      const auto A = rig.input({tiles * 128, steps * slot_side}, T::f16, scattered);
      const auto B = rig.input({steps * slot_side, 192}, T::f16, scattered);
      const auto C = rig.output({tiles * 128, 192}, T::f32, product);
      for (auto tile : T::Persistent(tiles)) {
        const auto a = T::alloc_shared({128, slot_side}, T::f16), b = T::alloc_shared({slot_side, 192}, T::f16);
        const T::Channel operands("operands", {a, b}, {.slots = 2}), turn("turn");
        const auto load = [&] {
          for (auto k : T::Serial(steps)) {
            fill_slot(operands, [&] { T::copy(A(128 * tile, slot_side * k), a), T::copy(B(slot_side * k, 0), b); });
          }
        };
        if (loads_first) T::Role("loader", {.threads = 128}, load);
        for (const int half : {0, 1}) {
          T::Role("", {}, [&] {
            const auto c = T::alloc_fragment({64, 192}, T::f32);
            const auto multiply = [&] { T::gemm(a(T::slice(64 * half, 64), T::all), b, c); };
            T::clear(c);
            for (auto k : T::Serial(steps))
              read_slot(operands, [&] { (half == 0 ? fill_slot : read_slot)(turn, multiply); });
            T::copy(c, C(128 * tile + 64 * half, 0));
          });
        }
        if (!loads_first) T::Role("loader", {.threads = 32}, load);
      }
    });
  }
}

TEST_CASE("in a persistent kernel, roles that share events don't run into each other's next tile") {
  Rig rig;
  constexpr int tiles = 9;
  rig.check([&] {
    const auto x = rig.input({tiles * 8, slot_side}, T::f32, scattered);
    const auto y = rig.output({tiles * 8, slot_side}, T::f32, scattered);
    const auto numbers = rig.output({tiles}, T::i32, [](int n) { return n; });
    for (auto tile : T::Persistent(tiles)) {
      const auto rows = T::alloc_shared({8, slot_side}, T::f32);
      const T::Event loaded("loaded");
      T::Role("loader", {.threads = 32}, [&] { T::copy(x(8 * tile, 0), rows), T::set(loaded); });
      T::Role("apart", {.threads = 32}, [&] { numbers(tile) = tile; });
      T::Role("storer", {.threads = 64}, [&] { T::wait(loaded), T::copy(rows, y(8 * tile, 0)); });
    }
  });
}

TEST_CASE("a tile that is copied before one event may be read after another") {
  Rig rig;
  rig.check_block(128, [&] {
    const auto x = rig.input({8, slot_side}, T::f32, scattered);
    const auto y = rig.output({8, slot_side}, T::f32, scattered);
    const auto rows = T::alloc_shared({8, slot_side}, T::f32);
    const T::Event first, second;
    T::Role("loader", {.threads = 32}, [&] { T::copy(x, rows), T::set(first), T::set(second); });
    T::Role("storer", {}, [&] { T::wait(second), T::copy(rows, y), T::wait(first); });
  });
}

TEST_CASE("roles that wait for each other's channels are reported as a deadlock, with the lines") {
  const Device device = Device::open(GENERATE("interpreter", "sim:sm_90a", "sim:sm_80"));
  CAPTURE(device.name());
  const auto at = [](int line) { return contains(fmt::format("channels_test.cpp:{}", line)); };
  const int acquire_line = __LINE__ + 3;
  const auto writes = [](int count) {
    return [=](const T::Channel& there, const T::Channel& back) {
      for (auto k : T::Serial(count)) T::acquire(there), T::commit(there);
      T::acquire(back), T::commit(back);
    };
  };
  const int wait_line = __LINE__ + 3;
  const auto reads = [](int count) {
    return [=](const T::Channel& there, const T::Channel& back) {
      T::wait(back), T::release(back);
      for (auto k : T::Serial(count)) T::wait(there), T::release(there);
    };
  };
  CHECK(channel_fault(device, writes(2), reads(2)) == "none");
  CHECK_THAT(channel_fault(device, writes(3), reads(3)),
             contains("deadlock") && contains("there") && contains("back") && at(acquire_line) && at(wait_line));
  CHECK_THAT(channel_fault(device, writes(1), reads(2)), contains("deadlock") && at(wait_line + 1));
  if (device.name() == "interpreter") {
    CHECK_THAT(channel_fault(device, writes(2), reads(1)),
               contains("second hasn't waited for this commit of the channel there") && at(acquire_line));
  }
}

TEST_CASE("the interpreter reports a read of what an earlier slot held") {
  const auto function = [] {
    const T::Tensor Y("Y", {2}, T::f32);
    for (auto block : T::Kernel(1)) {
      const auto box = T::alloc_shared({1}, T::f32, "box");
      const T::Channel channel("channel", {box});
      T::Role("writer", {}, [&] { fill_slot(channel, [&] { T::clear(box); }), fill_slot(channel, [] {}); });
      T::Role("reader", {}, [&] {
        for (auto k : T::Serial(2)) read_slot(channel, [&] { Y(k) = box(0); });
      });
    }
  };
  const Array y = Device::open("interpreter").upload(std::vector<float>(2), {2}, T::f32);
  CHECK_THROWS_WITH(Jit("stale", function)()(y), contains("box"));
}

}  // namespace tilejit::test
