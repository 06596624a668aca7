#include "runtime/driver/executable.hpp"

#include "support/fake_cuda.hpp"
#include "support/formulas.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using Kind = KernelParameter::Kind;

struct Bench {
  void run(std::vector<KernelPlan> plans, const BoundCall& call = {}) {
    const cuda::Executable executable(gpu, {.signature = signature, .target = "sm_90a", .kernels = std::move(plans)});
    const cuda::ContextScope scope(gpu);
    executable.launch(call, scope.check_stream(nullptr));
  }

  FakeDriver driver;
  cuda::Gpu gpu{cuda::driver(), 0};
  Signature signature{.workspaces = {{.dtype = DType::i16}, {.dtype = DType::i16}}};
};

KernelPlan plan_of(std::int64_t blocks, bool persistent = false) {
  return {.symbol = "k", .grid = {constant(blocks)}, .persistent = persistent, .threads = 128};
}

TEST_CASE_METHOD(Bench, "a launch passes what the plan names") {
  alignas(16) std::array<std::byte, 16> memory{};
  const std::array<BoundArgument, 2> arguments{{{.scalar = 77}, {memory.data(), 0, {2, 200, 328}, {80000, 336, 1}}}};
  const std::array<std::int64_t, 2> values{5, 9};
  KernelPlan plan = plan_of(3);
  plan.shared_bytes = 200000;
  plan.parameters = {
      {Kind::pointer, 1}, {Kind::stride, 1, 1}, {Kind::scalar, 0}, {Kind::value, 1}, {Kind::tensor_map, 1}};
  plan.tensor_maps = {{1, 2, {8, 1, 1}, 0}, {1, 2, {32, 128, 1}, 64}};

  driver.on_launch = [&](const FakeLaunch& launch, void** parameters) {
    CHECK(std::tuple(launch.blocks, launch.threads, launch.shared_bytes) == std::tuple(3, 128, 200000));
    CHECK(*static_cast<void**>(parameters[0]) == memory.data());
    CHECK(*static_cast<std::int64_t*>(parameters[1]) == 336);
    CHECK(*static_cast<Bits*>(parameters[2]) == 77);
    CHECK(*static_cast<std::int64_t*>(parameters[3]) == 9);
    const auto& map = *static_cast<FakeMap*>(parameters[4]);
    CHECK(map.base == memory.data());
    CHECK(map.element == cuda::MapElement::u16);
    CHECK(map.swizzle == cuda::MapSwizzle::bytes_64);
    CHECK(map.extents == std::array<std::uint64_t, 5>{328, 200, 2});
    CHECK(map.stride_bytes == std::array<std::uint64_t, 4>{672, 160000});
    CHECK(map.box == std::array<std::uint32_t, 5>{32, 128, 1});
  };
  run({plan}, {arguments, values});
  CHECK(driver.launches == 1);
}

TEST_CASE_METHOD(Bench, "a map has its tensor's float type, in which TMA adds") {
  using cuda::MapElement;
  alignas(16) std::array<std::byte, 16> memory{};
  const std::array<BoundArgument, 1> arguments{{{memory.data(), 0, {8, 64}, {64, 1}}}};
  KernelPlan plan = plan_of(1);
  plan.parameters = {{Kind::tensor_map, 0}};
  MapElement seen{};
  driver.on_launch = [&](const FakeLaunch&, void** parameters) {
    seen = static_cast<FakeMap*>(parameters[0])->element;
  };
  for (const auto& [dtype, element] : {std::pair{DType::f16, MapElement::f16},
                                       {DType::bf16, MapElement::bf16},
                                       {DType::i16, MapElement::u16},
                                       {DType::f32, MapElement::f32}}) {
    signature.workspaces = {{.dtype = dtype}};
    plan.tensor_maps = {{0, size_of(dtype), {8, 1}, 0}};
    run({plan}, {arguments});
    CHECK(seen == element);
  }
}

TEST_CASE_METHOD(Bench, "a tensor map is encoded again only when what it describes changes") {
  alignas(128) std::array<std::byte, 16> memory{};
  std::array<BoundArgument, 1> arguments{{{memory.data(), 0, {201, 328}, {336, 1}}}};
  KernelPlan plan = plan_of(1);
  plan.parameters = {{Kind::tensor_map, 0}};
  plan.tensor_maps = {{0, 2, {8, 1}, 0}};
  FakeMap map{};
  driver.on_launch = [&](const FakeLaunch& /*launch*/, void** parameters) {
    map = *static_cast<FakeMap*>(parameters[0]);
  };
  const auto encodes = [&] {
    const int before = driver.maps_encoded;
    run({plan}, {arguments, {}});
    return driver.maps_encoded - before;
  };
  CHECK(encodes() == 1);
  CHECK(encodes() == 0);
  arguments[0].shape[0] = 100;
  CHECK((encodes() == 1 && map.extents[1] == 100));
  arguments[0].strides[0] = 400;
  CHECK((encodes() == 1 && map.stride_bytes[0] == 800));
  CHECK(map.promotion == cuda::MapPromotion::bytes_128);
  arguments[0].strides[0] = 384;
  CHECK((encodes() == 1 && map.promotion == cuda::MapPromotion::bytes_256));
  plan.tensor_maps[0].box[0] = 16;
  CHECK((encodes() == 1 && map.box[0] == 16));
}

TEST_CASE_METHOD(Bench, "kernels run in order, a persistent one on resident blocks, an empty one not at all") {
  std::vector<unsigned> blocks;
  driver.on_launch = [&](const FakeLaunch& launch, void** /*parameters*/) { blocks.push_back(launch.blocks); };
  run({plan_of(70000), plan_of(0), plan_of(70000, true), plan_of(5, true)});
  CHECK(blocks == std::vector<unsigned>{70000, FakeDriver::sm_count * FakeDriver::blocks_per_sm, 5});
}

TEST_CASE_METHOD(Bench, "a persistent grid has whole, resident clusters") {
  const auto clustered = [](KernelPlan plan, int cluster) {
    plan.cluster = cluster;
    return plan;
  };
  std::vector<unsigned> blocks;
  driver.on_launch = [&](const FakeLaunch& launch, void** /*parameters*/) { blocks.push_back(launch.blocks); };
  driver.resident_clusters = 31;
  run({clustered(plan_of(4000, true), 4), clustered(plan_of(8, true), 4), clustered(plan_of(4000), 4)});
  CHECK(blocks == std::vector<unsigned>{124, 8, 4000});

  CHECK_THROWS_WITH(run({clustered(plan_of(16), 16)}), contains("with clusters of 16 blocks: the fake driver refused"));
  driver.resident_clusters = 0;
  CHECK_THROWS_WITH(run({plan_of(1), clustered(plan_of(8), 8)}), contains("no room for a cluster of 8 blocks"));
  CHECK(driver.launches == 3);
}

TEST_CASE_METHOD(Bench, "only a kernel that asks to starts early") {
  KernelPlan early = plan_of(7);
  early.early_start = true;
  early.shared_bytes = 100000;
  std::vector<std::tuple<bool, unsigned, unsigned, unsigned>> seen;
  driver.on_launch = [&](const FakeLaunch& launch, void** /*parameters*/) {
    seen.emplace_back(launch.early_start, launch.blocks, launch.threads, launch.shared_bytes);
  };
  run({plan_of(3), early});
  CHECK(seen == decltype(seen){{false, 3, 128, 0}, {true, 7, 128, 100000}});
}

TEST_CASE_METHOD(Bench, "a later kernel's fault stops the first from running") {
  KernelPlan greedy = plan_of(1);
  greedy.shared_bytes = 300000;
  CHECK_THROWS_WITH(run({plan_of(1), greedy}), contains("with 300000 bytes of shared memory: the fake driver refused"));
  CHECK_THROWS_WITH(run({plan_of(1), plan_of(std::int64_t{1} << 31)}), contains("blocks"));
  CHECK(driver.launches == 0);
}

TEST_CASE_METHOD(Bench, "the caller's context is used if it is on the GPU, and is left as it was") {
  CUctx_st *primary = FakeDriver::primary_context(0), *own = FakeDriver::own_context(0);
  const auto [before, during] = GENERATE_COPY(table<CUctx_st*, CUctx_st*>(
      {{nullptr, primary}, {primary, primary}, {own, own}, {FakeDriver::primary_context(1), primary}}));
  if (before != nullptr) cuda::driver().push_context(before);
  CUctx_st* used = nullptr;
  driver.on_launch = [&](const FakeLaunch& launch, void** /*parameters*/) { used = launch.context; };
  run({plan_of(1)});
  CHECK(used == during);
  CHECK_NOTHROW(cuda::ContextScope(gpu).check_stream(FakeDriver::stream(0)));
  CHECK_THROWS_WITH(cuda::ContextScope(gpu).check_stream(FakeDriver::stream(1)), contains("another GPU"));
  CHECK(FakeDriver::current_context() == before);
}

TEST_CASE_METHOD(Bench, "a GPU that is missing or too old is explained") {
  CHECK_THROWS_WITH(cuda::Gpu(cuda::driver(), 3), contains("is sm_75, and tilejit needs sm_80"));
  CHECK_THROWS_WITH(cuda::Gpu(cuda::driver(), 4), "there is no cuda:4; this process sees 4 GPUs.");
  cuda::Driver stub = cuda::driver();
  stub.init = [](unsigned) { return cuda::Status::stub_library; };
  CHECK_THROWS_WITH(cuda::Gpu(stub, 0), contains("the toolkit's stub"));
}

TEST_CASE("a missing driver is explained") {
  CHECK_THROWS_WITH(cuda::load_driver("libcuda-that-is-absent.so"), contains("no CUDA driver was found"));
  CHECK_THROWS_WITH(cuda::load_driver("libc.so.6"), contains("has no cuInit"));
}

}  // namespace
}  // namespace tilejit::test
