// Kernels that schedule themselves: sm_count(), and work that blocks hand each other.
#include "language/rig.hpp"

namespace tilejit::test {
namespace {

constexpr T::AtomicOptions release{T::MemoryOrder::release};

void in_first_kernel_clear(const T::Buffer& flags, const T::Expr& count) {
  for (auto bx : T::Kernel(T::ceildiv(count, 32), {.threads = 32})) {
    for (auto i : T::Parallel(32)) flags(32 * bx + i) = 0;
  }
}

/// Stream-K: the blocks share the steps of all tiles evenly. The one that ends a tile adds the earlier ones' parts.
void stream_k(Rig& rig, const T::Expr& blocks, int steps) {
  constexpr int tiles = 3;
  const auto a = rig.input({64 * tiles, 32 * steps}, T::f16, scattered),
             b = rig.input({32 * steps, 32}, T::f16, scattered);
  const auto c = rig.output({64 * tiles, 32}, T::f32, [=](int i, int j) {
    int sum = 0;
    for (int k = 0; k < 32 * steps; ++k) sum += scattered(i, k) * scattered(k, j);
    return sum;
  });
  const auto parts = T::alloc_global({blocks, 64, 32}, T::f32), ready = T::alloc_global({blocks}, T::i32);
  const T::Expr share = T::ceildiv(tiles * steps, blocks);
  in_first_kernel_clear(ready, blocks);
  for (auto block : T::Kernel(blocks, {.early_start = true})) {
    const T::Expr begin = block * share, end = T::min(begin + share, tiles * steps);
    // Backwards, so that the part that a later block waits for comes first.
    for (auto turn : T::Serial(T::select(begin < end, T::ceildiv(end, steps) - begin / steps, 0))) {
      const T::Expr tile = (end - 1) / steps - turn;
      auto a_tile = T::alloc_shared({64, 32}, T::f16), b_tile = T::alloc_shared({32, 32}, T::f16);
      auto sums = T::alloc_fragment({64, 32}, T::f32);
      T::clear(sums);
      for (auto k :
           T::Pipelined(T::max(begin - tile * steps, 0), T::min(end - tile * steps, steps), {.num_stages = 3})) {
        T::copy(a(64 * tile, 32 * k), a_tile);
        T::copy(b(32 * k, 0), b_tile);
        T::gemm(a_tile, b_tile, sums);
      }
      T::If(end < (tile + 1) * steps, [&] {
        T::copy(sums, parts(block, 0, 0));
        T::atomic_add(ready(block), 1, release);
      }).Else([&] {
        for (auto other : T::Pipelined(tile * steps / share, block, {.num_stages = 2})) {
          auto part = T::alloc_shared({64, 32}, T::f32);
          T::wait_at_least(ready(other), 1);
          T::copy(parts(other, 0, 0), part);
          for (auto [i, j] : T::Parallel(64, 32)) sums(i, j) += part(i, j);
        }
        T::copy(sums, c(64 * tile, 0));
      });
    }
  }
}

/// Runs four blocks, each of which should add 1 to the last one's row.
void pass_along(const Device& device, T::MemoryOrder order, int awaited) {
  Jit("pass_along", [&] {
    const T::Tensor rows("rows", {4, 8}, T::i32), flags("flags", {4}, T::i32);
    for (auto block : T::Kernel(4)) {
      T::wait_at_least(flags(block + awaited), 1);
      for (auto j : T::Parallel(8)) rows(block, j) = rows(block - 1, j) + 1;
      T::atomic_add(flags(block), 1, {order});
    }
  })()(device.upload(std::vector<int>(32), {4, 8}, T::i32), device.upload(std::vector<int>(4), {4}, T::i32));
}

}  // namespace

TEST_CASE("flags need no clearing, from one kernel to the next or from call to call") {
  Rig rig;
  for (int call = 1; call <= 3; ++call) {
    rig.check([&] {
      const auto out = rig.output({2, 8}, T::i32, [&](int i, int j) { return 6 * (call + i) + 3 * j; });
      const T::Scalar first = rig.scalar(T::i32, call);
      const auto parts = T::alloc_global({3, 8}, T::i32);
      const T::Flags flags(3);
      for (const int round : {0, 1}) {
        for (auto block : T::Kernel(4, {.threads = 64, .early_start = true})) {
          T::If(block < 3, [&] {
            for (auto j : T::Parallel(8)) parts(block, j) = (block + 1) * (first + round) + j;
            flags.raise(block);
          }).Else([&] {
            flags.take(0, 3);
            for (auto j : T::Parallel(8)) out(round, j) = parts(0, j) + parts(1, j) + parts(2, j);
          });
        }
      }
    });
  }
}

TEST_CASE("constant weights load early, but what the last kernel wrote doesn't") {
  Rig rig;
  rig.check([&] {
    const auto x = rig.input({64, 192}, T::f16, scattered),
               w = rig.input({192, 32}, T::f16, scattered, "w", {.constant = true});
    const auto out = rig.output({64, 32}, T::f32, [](int i, int j) {
      int sum = 0;
      for (int k = 0; k < 192; ++k) sum += 2 * scattered(i, k) * scattered(k, j);
      return sum;
    });
    const auto doubled = T::alloc_global({64, 192}, T::f16);
    for (auto row : T::Kernel(64, {.threads = 32})) {
      for (auto k : T::Parallel(192)) doubled(row, k) = x(row, k) * 2;
    }
    for ([[maybe_unused]] auto block : T::Kernel(1, {.early_start = true})) {
      auto left = T::alloc_shared({64, 32}, T::f16), right = T::alloc_shared({32, 32}, T::f16);
      auto sums = T::alloc_fragment({64, 32}, T::f32);
      for (auto k : T::Pipelined(6, {.num_stages = 3})) {
        T::copy(doubled(0, 32 * k), left);
        T::copy(w(32 * k, 0), right);
        T::gemm(left, right, sums, {.clear_accum = k == 0});
      }
      T::copy(sums, out);
    }
  });
}

TEST_CASE("sm_count is the device's in shapes, grids and bodies") {
  Rig rig;
  const int count = rig.device().traits().sm_count;
  const Function function = Jit("counts",
                                [] {
                                  const T::Tensor out("out", {T::sm_count() + 1}, T::i32);
                                  const auto passed = T::alloc_global({T::sm_count()}, T::i32);
                                  for (auto bx : T::Kernel(T::sm_count(), {.threads = 32}))
                                    passed(bx) = T::sm_count() - bx;
                                  for (auto bx : T::Kernel(T::sm_count() + 1, {.threads = 32})) out(bx) = passed(bx);
                                })()
                                .on(rig.device());
  std::vector<int> want;
  for (int left = count; left >= 0; --left) want.push_back(left);
  CHECK(function.apply(std::span<const Argument>()).at(0).download<int>() == want);
  CHECK(function.workspace_bytes(std::vector<Argument>{rig.device().empty({count + 1}, T::i32)}) >= 4U * count);
}

TEST_CASE("blocks that share a product's steps hand each other their parts") {
  Rig rig;
  rig.check([&] { stream_k(rig, 2, 5); });
  rig.check([&] { stream_k(rig, 8, 5); });
  rig.check([&] { stream_k(rig, T::sm_count(), rig.device().is_gpu() ? 100 : 3); });
}

TEST_CASE("the last block to arrive sees what all the others wrote") {
  Rig rig;
  const int blocks = rig.device().is_gpu() ? 2000 : 7;
  for (const bool persistent : {false, true}) {
    rig.check([&] {
      const auto arrived = rig.updated({1}, T::u64, 0.0, blocks);
      const auto total = rig.output({256}, T::i32, [=](int j) { return blocks * j + blocks * (blocks - 1) / 2; });
      const auto parts = T::alloc_global({blocks, 256}, T::i32);
      for (auto block : persistent ? T::Persistent(blocks) : T::Kernel(blocks)) {
        for (auto j : T::Parallel(256)) parts(block, j) = block + j;
        T::If(T::atomic_add(arrived(0), 1, {T::MemoryOrder::acquire_release}) == blocks - 1, [&] {
          for (auto j : T::Parallel(256)) {
            auto sum = T::alloc_var(T::i32);
            for (auto other : T::Serial(blocks)) sum += parts(other, 255 - j);
            total(255 - j) = sum;
          }
        });
      }
    });
  }
}

TEST_CASE("a role hands over what another role wrote") {
  Rig rig;
  rig.check([&] {
    const auto flags = rig.updated({5}, T::u32, 0.0, 1);
    const auto rows = rig.output({5, 64}, T::i32, [](int block, int /*j*/) { return block + 1; });
    for (auto block : T::Kernel(5)) {
      const T::Event taken, written;
      T::Role("doorman", {.threads = 32}, [&] {
        T::wait_at_least(flags(block - 1), 1);
        T::set(taken);
        T::wait(written);
        T::atomic_max(flags(block), 1, release);
      });
      T::Role("worker", {.threads = 64}, [&] {
        T::wait(taken);
        for (auto j : T::Parallel(64)) rows(block, j) = rows(block - 1, 63 - j) + 1;
        T::set(written);
      });
    }
  });
}

TEST_CASE("the CPU devices report a wait for a later block, and a read without a hand-over") {
  const Device device = Device::open(GENERATE("interpreter", "sim:sm_90a"));
  CHECK_NOTHROW(pass_along(device, T::MemoryOrder::release, -1));
  CHECK_THROWS_WITH(pass_along(device, T::MemoryOrder::release, 1),
                    contains("hand_over_test.cpp:") && contains("this wait may never end: it needs flags to reach 1"));
  for (const T::MemoryOrder order : {T::MemoryOrder::relaxed, T::MemoryOrder::acquire}) {
    CHECK_THROWS_WITH(pass_along(device, order, -1),
                      contains("reaches a store to rows. It comes from an element that another block"));
  }
}

TEST_CASE("a hand-over that can't work is refused") {
  const auto traced = [](bool persistent, T::KernelOptions options, const std::function<void(const T::Tensor&)>& body) {
    Jit("refused", [&] {
      const T::Tensor flags("flags", {4}, T::i32);
      for ([[maybe_unused]] auto block : persistent ? T::Persistent(4, options) : T::Kernel(4, options)) body(flags);
    })();
  };
  const auto wait = [](const T::Tensor& flags) { T::wait_at_least(flags(0), 1); };
  CHECK_THROWS_WITH(traced(true, {}, wait), contains("is Persistent. Use a Kernel of sm_count() blocks"));
  CHECK_THROWS_WITH(traced(false, {.cluster = 2}, wait), contains("has clusters"));
  CHECK_THROWS_WITH(traced(false, {.order = T::BlockOrder::grouped}, wait), contains("is grouped"));
  const auto in_parallel = [](const T::Tensor& flags) {
    for (auto i : T::Parallel(4)) T::atomic_add(flags(i), 1, release);
  };
  CHECK_THROWS_WITH(traced(false, {}, in_parallel), contains("atomic_add with an order") && contains("Parallel"));
  const auto on_tile = [](const T::Tensor& /*flags*/) { T::atomic_min(T::alloc_shared({1}, T::i32)(0), 1, release); };
  CHECK_THROWS_WITH(traced(false, {}, on_tile), contains("as a flag. Use a tensor or a workspace"));
}

}  // namespace tilejit::test
