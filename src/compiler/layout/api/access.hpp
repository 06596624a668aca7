// Between the public layout types and the algebra behind them.
#pragma once
#include <tilejit/layout.hpp>

#include "compiler/layout/copy_layout.hpp"

namespace tilejit::detail {

template <>
struct LayoutState<MemoryLayout> {
  layout::StridedLayout value;
};

template <>
struct LayoutState<ThreadLayout> {
  layout::FragmentLayout value;
};

template <>
struct LayoutState<TiledCopy> {
  layout::CopyLayout value;
};

struct LayoutAccess {
  template <class Layout>
  static const auto& of(const Layout& layout) {
    return layout.state_->value;
  }

  template <class Layout>
  static Layout make(decltype(LayoutState<Layout>::value) value) {
    return Layout(std::make_shared<const LayoutState<Layout>>(LayoutState<Layout>{std::move(value)}));
  }
};

/// Unchecked.
layout::FragmentLayout with_digits(const Coordinates& shape, const lang::FragmentLayout& digits);

// These throw, saying what would be right.
void check_shape(const Coordinates& shape);
void check_element(const Coordinates& element, const Coordinates& shape);
void check_thread(int thread, const layout::FragmentLayout& layout);

}  // namespace tilejit::detail
