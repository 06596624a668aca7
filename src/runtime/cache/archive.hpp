// Plain data as bytes. Numbers are little-endian, and a string or a vector is a 64-bit count and then its items. A
// struct is an 8-bit count and then its members, so that a file stays readable when members are added.
#pragma once
#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "base/error.hpp"
#include "runtime/cache/hash.hpp"

namespace tilejit::cache {

static_assert(std::endian::native == std::endian::little);

/// Specialised for each stored struct with `static auto of(auto& value)`: a `std::tie` of its members.
template <class T>
struct Fields;

/// The file is not damaged, but this release can't read it.
struct LaterFormat : Error {
  explicit LaterFormat(std::string_view sign)
      : Error(fmt::format("it was written by a later release of tilejit ({})", sign)) {}
};

template <class T>
concept StoredNumber = std::integral<T> || std::is_enum_v<T>;

class Writer {
 public:
  template <class... Values>
  Writer& operator()(const Values&... values) {
    (put(values), ...);
    return *this;
  }
  const std::string& bytes() const { return bytes_; }

 private:
  template <class T>
  void put(const T& value) {
    if constexpr (StoredNumber<T>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (std::same_as<T, Digest>) {
      std::apply(*this, value);
    } else if constexpr (std::convertible_to<T, std::string_view>) {
      put(std::uint64_t{value.size()});
      bytes_ += value;
    } else if constexpr (requires { value.begin(); }) {
      put(std::uint64_t{value.size()});
      for (const auto& item : value) put(item);
    } else {
      const auto members = Fields<T>::of(value);
      put(std::uint8_t{std::tuple_size_v<decltype(members)>});
      std::apply(*this, members);
    }
  }

  std::string bytes_;
};

/// Throws where the bytes run out, so that no count can make it allocate much more than it was given.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <class... Values>
  void operator()(Values&... values) {
    (get(values), ...);
  }
  std::string_view rest() const { return rest_; }

 private:
  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) fail("it ends too soon");
    const std::string_view bytes = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return bytes;
  }

  std::uint64_t take_count() {
    std::uint64_t count = 0;
    get(count);
    return count;
  }

  /// Those that the file lacks keep their defaults.
  template <class... Members>
  void get_members(Members&... members) {
    int count = static_cast<unsigned char>(take(1)[0]);
    if (count == 0) fail("it holds an empty record");
    if (count > static_cast<int>(sizeof...(members))) throw LaterFormat("a record has unknown members");
    ((count-- > 0 ? get(members) : void()), ...);
  }

  template <class T>
  void get(T& value) {
    if constexpr (std::same_as<T, bool>) {
      value = take(1)[0] != 0;
    } else if constexpr (StoredNumber<T>) {
      std::memcpy(&value, take(sizeof value).data(), sizeof value);
    } else if constexpr (std::same_as<T, Digest>) {
      std::apply(*this, value);
    } else if constexpr (std::same_as<T, std::string>) {
      value = take(take_count());
    } else if constexpr (requires { value.emplace_back(); }) {
      for (auto count = take_count(); count > 0; --count) get(value.emplace_back());
    } else {
      std::apply([this](auto&... members) { this->get_members(members...); }, Fields<T>::of(value));
    }
  }

  std::string_view rest_;
};

}  // namespace tilejit::cache
