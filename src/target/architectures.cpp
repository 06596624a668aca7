#include "target/architectures.hpp"

namespace tilejit {
namespace {

using enum Feature;

constexpr Features ada{fp8_conversion};
constexpr Features hopper = ada | Features{bf16_atomics, vector_atomics, clusters};
constexpr Features blackwell = hopper | Features{tma, tma_cta, stmatrix};

// Plain sm_90 leaves TMA optional, so that an H100 can run the code path of the GPUs before it. ptxas advises against
// multicast without the suffix, and makes a slow call of it on sm_120.
constexpr Architecture architectures[] = {
    // clang-format off
    {80,  {},        {},                      {},  163, {64, 32}, {2048, 64, 16}},
    {86,  {},        {},                      {},  99,  {48, 16}, {1024, 128, 16}},
    {87,  {},        {},                      {},  163, {48, 16}, {2048, 128, 16}, true},
    {88,  {},        {},                      {},  99,  {48, 16}, {1024, 128, 16}},
    {89,  ada,       {},                      {},  99,  {48, 24}, {1024, 128, 16}},
    {90,  hopper,    {tma, multicast, stmatrix, wgmma, setmaxnreg},
                      {tma, stmatrix},             227, {64, 32}, {4096, 128, 16}},
    {100, blackwell, {multicast, setmaxnreg}, {},  227, {64, 32}, {2048, 128, 16}},
    {101, blackwell, {multicast, setmaxnreg}, {},  227, {48, 24}, {2048, 128, 16}, true},
    {103, blackwell, {multicast, setmaxnreg}, {},  227, {64, 32}, {2048, 128, 32}},
    {110, blackwell, {multicast, setmaxnreg}, {},  227, {48, 24}, {2048, 128, 16}},
    {120, blackwell, {setmaxnreg},            {},  99,  {48, 24}, {1024, 128, 16}},
    // clang-format on
};

}  // namespace

const Architecture& architecture_of(int capability) {
  const Architecture* nearest = architectures;
  for (const Architecture& row : architectures) {
    if (row.capability <= capability) nearest = &row;
  }
  return *nearest;
}

}  // namespace tilejit
