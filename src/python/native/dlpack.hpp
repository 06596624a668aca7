// DLPack's C exchange API, by which a tensor's type describes its instances without calling Python.
#pragma once
#include <nanobind/ndarray.h>

#include <optional>
#include <tilejit/dtype.hpp>

namespace tilejit::python {

namespace nb = nanobind;

/// `DLPackExchangeAPI`, of major version 1. The functions return 0, or else set a Python error.
struct ExchangeApi {
  std::uint32_t major, minor;
  const ExchangeApi* older;
  void *allocate, *export_owned, *import_owned;
  int (*describe)(void* tensor, nb::dlpack::dltensor* borrowed);  ///< May be null.
  int (*current_stream)(int device_type, std::int32_t device_id, void** stream);
};

/// Null unless the type has one that can `describe`.
const ExchangeApi* exchange_api_of(nb::handle type);

std::optional<DType> dtype_of(nb::dlpack::dtype dtype);

}  // namespace tilejit::python
