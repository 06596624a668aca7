// How one kind of instruction moves a fragment to or from a memory tile.
//
// With plain loads and stores, a thread addresses the elements that it holds. With ldmatrix and stmatrix it doesn't:
// lane 8 * m + i addresses row i of matrix m, whose 16 bytes are spread over one 32-bit register of several lanes.
#pragma once
#include <optional>

#include "compiler/layout/banks.hpp"
#include "compiler/layout/fragment_layout.hpp"
#include "compiler/layout/strided_layout.hpp"

namespace tilejit::layout {

struct CopyLayout {
  FragmentLayout fragment;
  StridedLayout tile;
  int element_bytes = 1;
  int matrices = 0;  ///< In each ldmatrix or stmatrix; 0 for plain accesses.
  bool transposed = false;
  std::vector<std::vector<int>> instructions;  ///< The registers of each, the same in all threads.
};

// These two give nothing unless every address leads to elements that are contiguous and aligned.
std::optional<CopyLayout> vector_copy(const FragmentLayout& fragment, const StridedLayout& tile, int element_bytes,
                                      int bytes);
std::optional<CopyLayout> matrix_copy(const FragmentLayout& fragment, const StridedLayout& tile, int element_bytes,
                                      int matrices);

/// The elements at the address that the thread gives an instruction; none if it gives no address.
std::vector<std::vector<int>> addressed_by(const CopyLayout& copy, int thread, int instruction);

/// Of all the warps and instructions, as loads.
BankCost cost_of(const CopyLayout& copy);

}  // namespace tilejit::layout
