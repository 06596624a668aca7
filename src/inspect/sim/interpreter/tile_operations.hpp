#pragma once
#include "inspect/sim/interpreter/context.hpp"

namespace tilejit::sim {

Runner compile(const ir::Copy& copy, Context& context);
Runner compile(const ir::Gemm& gemm, Context& context);
Runner compile(const ir::Reduce& reduce, Context& context);
Runner compile(const ir::Scan& scan, Context& context);

}  // namespace tilejit::sim
