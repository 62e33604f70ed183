// A borrowed callable, so that hundreds of wrappers share one copy of the code that they call.
#pragma once

namespace xe::glue {

template <class Signature>
class FunctionRef;

template <class Return, class... Parameters>
class FunctionRef<Return(Parameters...)> {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable), call_([](const void* target, Parameters... arguments) -> Return {
          return (*static_cast<const Callable*>(target))(arguments...);
        }) {}

  Return operator()(Parameters... arguments) const { return call_(callable_, arguments...); }

 private:
  const void* callable_;
  Return (*call_)(const void*, Parameters...);
};

// Makes MPI's own call with the arguments as they are by then.
using LibraryStep = FunctionRef<int()>;

}  // namespace xe::glue
