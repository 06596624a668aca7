// Fills an operation's structs from values that come by name.
#pragma once
#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <tilejit/parameter_struct.hpp>
#include <vector>

#include "host/fields.hpp"

namespace tilejit::kernels {

template <class T>
concept HasFields = requires { Fields<T>::names; };

template <HasFields Struct>
inline constexpr auto field_names = [] {
  std::array<std::string_view, std::tuple_size_v<decltype(Fields<Struct>::of(std::declval<Struct&>()))>> names;
  std::string_view rest = Fields<Struct>::names;
  for (std::string_view& name : names) {
    name = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(name.size() + 2, rest.size()));
  }
  return names;
}();

class NamedValues {
 public:
  NamedValues(std::string_view operation, std::span<const NamedValue> values)
      : operation_(operation), values_(values) {}

  /// Throws for a value that neither takes.
  template <class Arguments, class Options>
  auto read() {
    struct {
      Arguments arguments;
      Options options;
    } result{this->arguments<Arguments>(), {}};
    set(result.options, {});
    if (taken_ != values_.size()) {
      std::vector<std::string_view> known;
      list_names<Arguments>(known);
      list_names<Options>(known);
      refuse_rest(known);
    }
    return result;
  }

 private:
  template <class Struct>
  using Members = decltype(Fields<Struct>::of(std::declval<Struct&>()));
  template <class Struct, std::size_t index>
  using Member = std::remove_reference_t<std::tuple_element_t<index, Members<Struct>>>;
  template <class Struct>
  using Indices = std::make_index_sequence<field_names<Struct>.size()>;

  template <class Struct>
  Struct arguments() {
    return [&]<std::size_t... index>(std::index_sequence<index...>) {
      return Struct{argument(field_names<Struct>[index], std::type_identity<Member<Struct, index>>())...};
    }(Indices<Struct>());
  }

  TensorView argument(std::string_view name, std::type_identity<TensorView> /*type*/);
  std::optional<TensorView> argument(std::string_view name, std::type_identity<std::optional<TensorView>> /*type*/);
  std::vector<Argument> argument(std::string_view name, std::type_identity<std::vector<Argument>> /*type*/);
  template <HasFields Group>
  Group argument(std::string_view /*name*/, std::type_identity<Group> /*type*/) {
    return arguments<Group>();
  }
  /// Tensors that come together or not at all.
  template <HasFields Group>
  std::optional<Group> argument(std::string_view /*name*/, std::type_identity<std::optional<Group>> /*type*/) {
    if (std::ranges::none_of(field_names<Group>, [&](std::string_view name) { return find(name) != nullptr; }))
      return std::nullopt;
    return arguments<Group>();
  }

  template <class T>
  void set(T& option, std::string_view name) {
    if constexpr (HasFields<T>) {
      auto next = field_names<T>.begin();
      std::apply([&](auto&... members) { (this->set(members, *next++), ...); }, Fields<T>::of(option));
    } else if (const NamedValue* given = take(name)) {
      if constexpr (std::is_enum_v<T> && !std::same_as<T, DType>) {
        option = static_cast<T>(enumerator(*given, names_of(option)));
      } else {
        convert(*given, option);
      }
    }
  }

  template <class Struct>
  static void list_names(std::vector<std::string_view>& names) {
    const auto list = [&]<class T>(std::string_view name, std::type_identity<T> /*type*/) {
      if constexpr (HasFields<T>) {
        list_names<T>(names);
      } else if constexpr (requires { Fields<typename T::value_type>::names; }) {
        list_names<typename T::value_type>(names);
      } else {
        names.push_back(name);
      }
    };
    [&]<std::size_t... index>(std::index_sequence<index...>) {
      (list(field_names<Struct>[index], std::type_identity<Member<Struct, index>>()), ...);
    }(Indices<Struct>());
  }

  const NamedValue* find(std::string_view name) const;
  const NamedValue* take(std::string_view name);
  void convert(const NamedValue& given, bool& option) const;
  void convert(const NamedValue& given, int& option) const;
  void convert(const NamedValue& given, float& option) const;
  void convert(const NamedValue& given, DType& option) const;
  std::size_t enumerator(const NamedValue& given, std::span<const std::string_view> names) const;
  [[noreturn]] void refuse(std::string_view kind, const NamedValue& given, std::string_view rule) const;
  [[noreturn]] void refuse_rest(std::span<const std::string_view> known) const;

  std::string_view operation_;
  std::span<const NamedValue> values_;
  std::size_t taken_ = 0;
};

}  // namespace tilejit::kernels
