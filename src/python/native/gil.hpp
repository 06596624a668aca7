// Python ends a daemon thread that wants the GIL during its exit by unwinding it, which would abort in a destructor.
// These stop such a thread where it is instead.
#pragma once
#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

namespace tilejit::python {

/// For whatever runs Python code or waits for the GIL.
auto call_or_hang(const auto& call) {
  try {
    return call();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
}

class GilReleased {
 public:
  GilReleased() : thread_(PyEval_SaveThread()) {}
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased() {
    call_or_hang([this] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* thread_;
};

class GilHeld {
 public:
  GilHeld() : before_(call_or_hang(PyGILState_Ensure)) {}
  GilHeld(const GilHeld&) = delete;
  GilHeld& operator=(const GilHeld&) = delete;
  ~GilHeld() { PyGILState_Release(before_); }

 private:
  PyGILState_STATE before_;
};

}  // namespace tilejit::python
