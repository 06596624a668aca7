#include "compiler/codegen/prelude.hpp"

#include <algorithm>

#include "compiler/codegen/helpers.hpp"

namespace tilejit::codegen {
namespace {

constexpr std::string_view preamble = R"(#pragma nv_diag_suppress 177, 550  // unused variables

using i8 = signed char; using i16 = short; using i32 = int; using i64 = long long;
using u8 = unsigned char; using u16 = unsigned short; using u32 = unsigned; using u64 = unsigned long long;
using f32 = float; using f64 = double;
using f16 = u16; using bf16 = u16; using e4m3 = u8; using e5m2 = u8;  // bit patterns
)";

}  // namespace

std::string Prelude::helper(std::string_view name) {
  constexpr std::string_view qualifier = "tj::";
  define(std::string(name), [&] {
    const std::string_view source = helper_source(name, features_);
    for (std::size_t at = 0; (at = source.find(qualifier, at)) != std::string_view::npos;) {
      at += qualifier.size();
      helper(source.substr(at, source.find_first_of("(<", at) - at));
    }
    return std::string(source);
  });
  return fmt::format("{}{}", qualifier, name);
}

std::string Prelude::call(const Instruction& instruction) {
  define(signature_of(instruction), [&] { return definition_of(instruction); });
  return call_of(instruction);
}

void Prelude::define(std::string key, const std::function<std::string()>& source) {
  if (!defined_.insert(std::move(key)).second) return;
  const std::string definition = source();
  definitions_ += definition + '\n';
}

std::string Prelude::user_function(const ir::DeviceFunction& function) {
  const auto index = std::ranges::find(user_sources_, function.source) - user_sources_.begin();
  if (index == std::ssize(user_sources_)) user_sources_.push_back(function.source);
  return fmt::format("user_{}::{}", index, function.name);
}

std::string Prelude::print() const {
  std::string text(preamble);
  if (!definitions_.empty()) {
    text += fmt::format("\n#define DEVICE __device__ __forceinline__\nnamespace tj {{\n{}}}\n#undef DEVICE\n",
                        definitions_);
  }
  for (std::size_t i = 0; i < user_sources_.size(); ++i) {
    text += fmt::format("\nnamespace user_{} {{\n{}\n\n}}\n", i, user_sources_[i]);
  }
  return text;
}

}  // namespace tilejit::codegen
