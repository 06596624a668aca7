// Lesson 13, inside a CUDA program. The memory, the stream and the graph are the program's own, from the CUDA runtime.
// tilejit gets views and a stream. Usage: TILEJIT_BUNDLE=model.tjb own_memory
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <tilejit/kernels/rows.hpp>
#include <vector>

namespace {

constexpr int tokens = 16, width = 128;
constexpr std::uint16_t bf16_one = 0x3f80, bf16_eight = 0x4100;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// Takes over the handle that `create` makes.
template <class Handle>
auto owned(cudaError_t (*destroy)(Handle), const auto& create) {
  Handle handle = nullptr;
  check(create(&handle));
  return std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>(handle, destroy);
}

bool normalizes() {
  std::vector<std::uint16_t> rows(tokens * width, bf16_eight);
  const std::size_t bytes = rows.size() * sizeof rows[0];
  const auto memory = owned(cudaFree, [&](void** address) { return cudaMalloc(address, 2 * bytes); });
  const auto stream = owned(cudaStreamDestroy, cudaStreamCreate);
  const tilejit::Device device = tilejit::Device::open("cuda:0");
  const tilejit::TensorView x(memory.get(), tilejit::DType::bf16, {tokens, width}, device);
  const tilejit::TensorView out(static_cast<char*>(memory.get()) + bytes, x.dtype(), x.shape(), device);

  // Even a kernel's first launch can be captured. A graph fixes addresses and shapes, but not what tensors hold.
  check(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
  tilejit::kernels::RmsNorm()({.x = x, .out = out}, {}, stream.get());
  const auto graph =
      owned(cudaGraphDestroy, [&](cudaGraph_t* made) { return cudaStreamEndCapture(stream.get(), made); });
  const auto step =
      owned(cudaGraphExecDestroy, [&](cudaGraphExec_t* made) { return cudaGraphInstantiate(made, graph.get(), 0); });

  check(cudaMemcpyAsync(x.data(), rows.data(), bytes, cudaMemcpyHostToDevice, stream.get()));
  check(cudaGraphLaunch(step.get(), stream.get()));
  check(cudaMemcpyAsync(rows.data(), out.data(), bytes, cudaMemcpyDeviceToHost, stream.get()));
  check(cudaStreamSynchronize(stream.get()));
  return rows == std::vector<std::uint16_t>(rows.size(), bf16_one);
}

}  // namespace

int main() {
  try {
    if (normalizes()) return EXIT_SUCCESS;
    std::fputs("The result is wrong.\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  return EXIT_FAILURE;
}
