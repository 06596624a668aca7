#pragma once
#include <string>

#include "compiler/ir/program.hpp"

namespace tilejit::ir {

/// Text that tells apart any two programs that differ in meaning or in the code that they compile to, and holds no
/// source location or address: the disk cache hashes it. Equal names are numbered in print order.
std::string to_string(const Program& program);

/// That text, and then what changes the code but not the text: which loops have one stage. Bundles hold a hash of the
/// text alone.
std::string to_key_text(const Program& program);

/// For messages and dumps.
std::string to_string(const Block& block);
std::string to_string(const Expr& expr);

}  // namespace tilejit::ir
