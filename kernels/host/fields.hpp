// The names of a struct's members, by which C and Python give them.
#pragma once
#include <string_view>
#include <tilejit/kernels/operation.hpp>
#include <tuple>

namespace tilejit::kernels {

template <class Struct>
struct Fields;

template <>
struct Fields<NoOptions> {
  static constexpr std::string_view names = "";
  static std::tuple<> of(NoOptions& /*none*/) { return {}; }
};

/// Give every member, in order. One that is left out doesn't compile.
#define TILEJIT_FIELDS(Struct, ...)                         \
  template <>                                               \
  struct Fields<Struct> {                                   \
    static constexpr std::string_view names = #__VA_ARGS__; \
    static auto of(Struct& value) {                         \
      auto& [__VA_ARGS__] = value;                          \
      return std::tie(__VA_ARGS__);                         \
    }                                                       \
  }

}  // namespace tilejit::kernels
