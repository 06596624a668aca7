// Moving runs of neighbouring elements between memory and registers.
#pragma once
#include "compiler/lower/context.hpp"

namespace tilejit::lower {

/// `count` elements along the last dimension of a global or shared buffer, moved `width` at a time.
struct Run {
  Buffer buffer;
  std::vector<Expr> first;
  int count;
  int width;
  bool is_lucky = false;  ///< Its address suits `width`, though its column may not.
};

/// The most elements, up to `count`, that one aligned access from `column` on can move.
int widest_access(const Context& context, const Buffer& buffer, const Expr& column, int count);

void read_run(Context& context, const Run& run, const thread::Registers& target);
void write_run(Context& context, const Run& run, const thread::Registers& source, const Expr& guard);

/// Adds to a run of a global atomically.
void add_run(Context& context, const Run& run, const thread::Registers& source, const Expr& guard);

/// Whether a `thread::Move` converts an even count of these.
bool converts_in_pairs(const Context& context, DType from, DType to, int count);

/// `count` registers as another dtype.
thread::Registers converted(Context& context, const thread::Registers& source, DType dtype, int count);

thread::Registers advanced(const thread::Registers& registers, const Expr& by);

}  // namespace tilejit::lower
