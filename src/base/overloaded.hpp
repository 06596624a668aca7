#pragma once
#include <concepts>

namespace tilejit {

/// Joins lambdas into one visitor for `std::visit`.
template <class... Lambdas>
struct Overloaded : Lambdas... {
  using Lambdas::operator()...;
};
template <class... Lambdas>
Overloaded(Lambdas...) -> Overloaded<Lambdas...>;

/// Lets one overload stand for several alternatives. Unlike `auto`, it doesn't take one that was forgotten.
template <class Type, class... Alternatives>
concept OneOf = (std::same_as<Type, Alternatives> || ...);

}  // namespace tilejit
