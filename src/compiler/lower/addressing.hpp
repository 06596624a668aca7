// From indices to addresses and register numbers.
#pragma once
#include <span>

#include "compiler/lower/context.hpp"

namespace tilejit::lower {

/// Of an element of a global or shared buffer.
thread::Address address_of(Context& context, const Buffer& buffer, const std::vector<Expr>& indices);

/// Where the element would lie without the swizzle, which TMA and wgmma apply themselves.
thread::Address unswizzled_address_of(const Context& context, const Buffer& tile, const std::vector<Expr>& indices);

/// What each run of elements along the last dimension is aligned to, at most 16 bytes; 0 if they aren't contiguous.
int row_alignment(const Context& context, const Buffer& buffer);

/// `layout::coordinates_of` and `layout::number_of` on expressions.
std::vector<Expr> coordinates_of(std::span<const layout::Digit> digits, const Expr& number, int rank);
Expr number_of(std::span<const layout::Digit> digits, const std::vector<Expr>& coordinates);

/// Whether this thread is the first of those that hold the same elements.
Expr is_first_replica(const Context& context, const layout::FragmentLayout& layout);

/// One step of a thread's walk over a layout.
struct Step {
  std::vector<Expr> position;
  std::vector<Expr> offset;  ///< From the thread's first position, so the same in all threads.
  Expr is_inside;            ///< False in the padding.
};

/// Emits a loop for each register digit. Those of the dimensions that `unrolled` marks are unrolled.
void for_each_step(Context& context, const layout::FragmentLayout& layout, const std::vector<bool>& unrolled,
                   const std::function<void(const Step&)>& body);

std::string outside_message(const Buffer& tile);

}  // namespace tilejit::lower
