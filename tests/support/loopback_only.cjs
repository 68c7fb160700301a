// The conformance suite listens on every address. Preloaded, this keeps it to loopback.
// Giving `listen` a host would not do: it then binds later, and the suite reads its port at once.
const { Server } = require("node:net");
const bind = Server.prototype._listen2;
Server.prototype._listen2 = function (address, port, family, ...rest) {
  return bind.call(this, "127.0.0.1", port, 4, ...rest);
};
