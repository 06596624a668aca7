#include "dlpack.hpp"

namespace tilejit::python {
namespace {

enum DlpackCode : std::uint8_t {
  integer = 0,
  natural = 1,
  real = 2,
  bfloat = 4,
  boolean = 6,
  e4m3fn = 10,
  e5m2 = 12,
  e8m0fnu = 14,
  e2m1fn = 17
};

constexpr std::pair<DlpackCode, DType> dlpack_codes[] = {
    {bfloat, DType::bf16}, {real, DType::f16},    {real, DType::f32},        {real, DType::f64},
    {e4m3fn, DType::e4m3}, {e5m2, DType::e5m2},   {integer, DType::i8},      {integer, DType::i16},
    {integer, DType::i32}, {integer, DType::i64}, {natural, DType::u8},      {natural, DType::u16},
    {natural, DType::u32}, {natural, DType::u64}, {boolean, DType::boolean}, {e8m0fnu, DType::e8m0}};

}  // namespace

const ExchangeApi* exchange_api_of(nb::handle type) {
  constexpr const char* name = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), name));
  while (api != nullptr && api->major != 1) api = api->older;
  return api != nullptr && api->describe != nullptr ? api : nullptr;
}

std::optional<DType> dtype_of(nb::dlpack::dtype dtype) {
  // PyTorch's float4_e2m1fn_x2, whose shape counts bytes.
  if (dtype.code == e2m1fn && dtype.lanes == 2) return DType::u8;
  for (const auto& [code, ours] : dlpack_codes) {
    if (dtype.code == code && dtype.bits == bits_of(ours) && dtype.lanes == 1) return ours;
  }
  return std::nullopt;
}

}  // namespace tilejit::python
