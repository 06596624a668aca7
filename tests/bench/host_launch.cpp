#include "bench/host.hpp"
#include "jit/allocation_count.hpp"
#include "runtime/driver/gpu.hpp"
#include "runtime/driver/shared_library.hpp"

namespace tilejit::bench {
namespace {

constexpr int batch = 200;  // Too few to fill the driver's queue, which would make the host wait for the GPU.
constexpr int batches_a_round = 10;

cuda::Driver real_driver;
cuda::Driver table;  ///< What the library calls.
double bare_us = 0;

/// Stands in for one of the library's launches and repeats it directly, so that both sides launch the very same thing.
cuda::Status time_bare_batch(CUfunc_st* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                             unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream_st* stream,
                             void** parameters, void** extra) {
  cuda::Status status = cuda::Status::success;
  bare_us = microseconds_of([&] {
    for (int i = 0; i < batch && status == cuda::Status::success; ++i) {
      status = real_driver.launch(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream,
                                  parameters, extra);
    }
  });
  return status;
}

cuda::Status allocate_from_default_pool(cuda::Address* address, std::size_t bytes, CUmemPoolHandle_st* /*pool*/,
                                        CUstream_st* stream) {
  using Allocate = cuda::Status (*)(cuda::Address*, std::size_t, CUstream_st*);
  static const auto allocate = reinterpret_cast<Allocate>(dlsym(cuda::open_library("libcuda.so.1"), "cuMemAllocAsync"));
  return allocate(address, bytes, stream);
}

Device open_through_table() {
  table = real_driver = cuda::driver();
  cuda::replace_driver(&table);
  return Device::open("cuda:0");
}

void mark_workspace(int bytes) {
  const auto workspace = lang::alloc_global({bytes}, DType::u8);
  for (auto block : lang::Kernel(1)) workspace(block) = 1;
}

}  // namespace

WorkspaceTimes time_workspaces(int bytes, int rounds) {
  const Device device = open_through_table();
  const Function function = Jit("mark_workspace", mark_workspace)(bytes).on(device);
  const auto round_trip = [&](const Function& launch) {
    std::vector<double> times(static_cast<std::size_t>(rounds) * batches_a_round + 2);
    for (double& time : times) {
      time = microseconds_of([&] {
        launch();
        device.synchronize();
      });
    }
    return median(times);
  };
  const Array memory = device.empty({bytes}, DType::u8);
  WorkspaceTimes times{.own_pool_us = round_trip(function), .supplied_us = round_trip(function.with_workspace(memory))};
  table.allocate_async = allocate_from_default_pool;
  times.default_pool_us = round_trip(function);
  table.allocate_async = real_driver.allocate_async;
  return times;
}

LaunchTimes time_launches(const Jit& jit, const Shape& shape, int rounds) {
  const Device device = open_through_table();
  const cuda::Gpu gpu(table, 0);
  const cuda::ContextScope context(gpu);  // A bare launch needs a current context.

  const auto zeros = [&](int rows, int columns) {
    return device.upload(std::vector<float>(static_cast<std::size_t>(rows) * columns), {rows, columns}, DType::f16);
  };
  const Array a = zeros(shape.M, shape.K), b = zeros(shape.K, shape.N), c = zeros(shape.M, shape.N);
  const auto launch = [&] { gemm_for(jit, shape)(a, b, c); };
  launch();

  LaunchTimes times{gpu.model()};
  std::vector<double> ours, bare;
  for (int round = 0; round < rounds * batches_a_round; ++round) {
    device.synchronize();
    const long before = test::allocation_count();
    const double ours_us = microseconds_of([&] {
      for (int i = 0; i < batch; ++i) launch();
    });
    times.allocations += test::allocation_count() - before;
    ours.push_back(ours_us / batch);

    device.synchronize();
    table.launch = time_bare_batch;
    launch();
    table.launch = real_driver.launch;
    bare.push_back(bare_us / batch);
  }
  times.ours_us = median(ours);
  times.bare_us = median(bare);
  return times;
}

}  // namespace tilejit::bench
