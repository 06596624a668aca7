// The ready operations' Jits, with their source. tilejit::runtime has bundled_jits.cpp instead.
#include <tilejit/tilejit.h>

#include "attention/trace.hpp"
#include "gemm/trace.hpp"
#include "host/operations.hpp"
#include "moe/trace.hpp"
#include "rotary/trace.hpp"
#include "rows/trace.hpp"
#include "sampling/trace.hpp"
#include "training/trace.hpp"
#include "weights/trace.hpp"

const tilejit::Jit& tilejit::detail::ready_jit(std::string_view operation) {
  using namespace kernels;
  return **with_operation<const Jit*>(operation, []<class Parameters>() {
    const Jit* jit = shared_jit([] {
      return make_jit<Parameters>(std::string(Parameters::interface.name),
                                  [](const Parameters& given) { trace(given); });
    });
    static constinit std::once_flag registered;  // apart, since registering one Jit twice is harmless
    std::call_once(registered, [&] { register_kernel(*jit); });
    return jit;
  });
}

void tilejit::kernels::register_all() {
  for_each_operation([]<class Parameters>() { detail::ready_jit(Parameters::interface.name); });
}

void tilejit_register_kernels() { tilejit::kernels::register_all(); }
