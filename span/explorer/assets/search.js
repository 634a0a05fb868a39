// The rules of `mod.find`, which span/provenance/search.py states.

import { data } from "./model.js";

const dotted = (path) => `.${path.replaceAll("/", ".").replace(/^\.+|\.+$/g, "")}.`;

export function find(view, query) {
  const scope = dotted(query);
  const place = /^(.+):([0-9]{1,9})$/.exec(query.replaceAll("\\", "/"));
  const ending = place && `/${place[1].replace(/^\.\//, "").replace(/^\/+/, "")}`;
  // The page keeps no absolute paths, so a query may also be longer than a file's name.
  const isFile = ({ name }) => `/${name}`.endsWith(ending) || (place[1].startsWith("/") && ending.endsWith(`/${name}`));
  const atPlace = ([file, line]) => line === Number(place[2]) && isFile(data.files[file]);

  const named = (origin) =>
    origin.node === query ||
    (origin.scope && dotted(origin.scope).startsWith(scope)) ||
    (place && origin.frames.some(atPlace));
  const nested = (origin) => origin.scope && dotted(origin.scope).includes(scope);

  function search(matches) {
    const hits = data.origins.map(matches);
    const hit = (expr) => expr.name === query || [...expr.origins, ...expr.absorbed].some((origin) => hits[origin]);
    return view.exprs.flatMap((expr, number) => (hit(expr) ? [number] : []));
  }

  const found = search(named);
  return found.length ? found : search(nested);
}
