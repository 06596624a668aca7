// The ready operations' Jits in tilejit::runtime, which has no source for them.
#include "host/operations.hpp"

const tilejit::Jit& tilejit::detail::ready_jit(std::string_view operation) {
  using namespace kernels;
  return **with_operation<const Jit*>(operation, []<class Parameters>() {
    return shared_jit([] { return make_jit_without_source<Parameters>(std::string(Parameters::interface.name)); });
  });
}
