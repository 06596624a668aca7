// What every binary file begins with: eight bytes that name its kind, a 32-bit version, and a digest of the rest.
#pragma once
#include "runtime/cache/archive.hpp"

namespace tilejit::cache {

struct Format {
  std::string_view magic;
  std::uint32_t version;
  std::string_view noun;
};

inline std::string wrap(const Format& format, std::string_view body) {
  return fmt::format("{}{}{}", format.magic, Writer()(format.version, digest_of(body)).bytes(), body);
}

/// The digest doesn't cover the version, so this bound is what tells damage there from a later release.
inline constexpr std::uint32_t last_possible_version = 99;

/// The body. Throws, saying what is wrong, unless it is intact.
inline std::string_view unwrap(const Format& format, std::string_view bytes) {
  if (!bytes.starts_with(format.magic)) fail("it doesn't begin as {} does", format.noun);
  Reader read(bytes.substr(format.magic.size()));
  std::uint32_t version = 0;
  Digest checksum{};
  read(version, checksum);
  if (checksum != digest_of(read.rest())) fail("its checksum is wrong");
  if (version == 0 || version > last_possible_version) fail("no release writes its version, {}", version);
  if (version > format.version) throw LaterFormat(fmt::format("its format is version {}", version));
  return read.rest();
}

/// Reads the rest of an intact body. Those are the bytes that were written, so what is wrong with them is no damage.
template <class Content, class Validate>
Content read_intact(Reader read, Validate validate) {
  try {
    Content content;
    read(content);
    validate(content);
    return content;
  } catch (const LaterFormat&) {
    throw;
  } catch (const Error& error) {
    throw LaterFormat(error.what());
  }
}

}  // namespace tilejit::cache
