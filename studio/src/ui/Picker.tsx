import { Search } from "lucide-react";
import { Fragment, useId, useRef, useState, type KeyboardEvent, type ReactNode } from "react";
import { isComposing } from "./keys";

export interface Choice {
  id: string;
  label: string;
  detail?: string;
  group?: string;
  icon?: ReactNode;
}

interface Props {
  label: string;
  choices: Choice[];
  /** Shown where there are no choices at all. */
  empty?: string;
  onPick: (id: string) => void;
  /** Makes the choices draggable, with their id as data of this type. */
  dragType?: string;
}

const squeezed = (text: string) => text.normalize("NFKC").toLowerCase().replace(/[\s_]/g, "");

/** Names that begin with the query come first, then names that hold it, then descriptions that do. */
function matching(choices: Choice[], query: string): Choice[] {
  const wanted = squeezed(query);
  const rank = ({ label, detail, group }: Choice) =>
    [
      squeezed(label) === wanted,
      squeezed(label).startsWith(wanted),
      squeezed(label).includes(wanted),
      query.split(/\s+/).every((word) => squeezed(`${label} ${detail} ${group}`).includes(squeezed(word))),
    ].indexOf(true);
  return wanted ? choices.filter((choice) => rank(choice) >= 0).sort((a, b) => rank(a) - rank(b)) : choices;
}

/** A list to search, by pointer or by the arrow keys and Enter. */
export function Picker({ label, choices, empty, onPick, dragType }: Props) {
  const id = useId();
  const list = useRef<HTMLDivElement>(null);
  const [query, setQuery] = useState("");
  const [active, setActive] = useState(0);
  const shown = matching(choices, query);

  function search(text: string) {
    setQuery(text);
    setActive(0);
  }

  function pick(choice: Choice) {
    search("");
    onPick(choice.id);
  }

  function onKeyDown(event: KeyboardEvent) {
    if (isComposing(event)) return;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step && shown.length) {
      const next = (active + step + shown.length) % shown.length;
      setActive(next);
      list.current?.querySelectorAll("[role=option]")[next]?.scrollIntoView({ block: "nearest" });
    } else if (event.key === "Enter" && shown[active]) pick(shown[active]);
    else if (event.key === "Escape" && query) search("");
    else return;
    event.preventDefault();
  }

  return (
    <div className="picker">
      <label className="search">
        <Search />
        <input
          data-focus
          role="combobox"
          aria-label={label}
          aria-expanded
          aria-controls={id}
          aria-activedescendant={shown[active] && `${id}-${active}`}
          placeholder={label}
          autoComplete="off"
          spellCheck={false}
          value={query}
          onChange={(event) => search(event.target.value)}
          onKeyDown={onKeyDown}
        />
      </label>
      <div ref={list} id={id} role="listbox" aria-label={label} tabIndex={-1}>
        {shown.map((choice, index) => (
          <Fragment key={choice.id}>
            {!query && choice.group !== shown[index - 1]?.group && (
              <div className="caption" role="presentation">
                {choice.group}
              </div>
            )}
            <div
              id={`${id}-${index}`}
              role="option"
              aria-label={choice.label}
              aria-description={choice.detail}
              aria-selected={index === active}
              title={choice.detail}
              draggable={!!dragType}
              onDragStart={(event) => dragType && event.dataTransfer.setData(dragType, choice.id)}
              onDragEnd={() => search("")}
              onClick={() => pick(choice)}
            >
              {choice.icon}
              <div>
                <div className="name">{choice.label}</div>
                {choice.detail && <div className="detail">{choice.detail}</div>}
              </div>
            </div>
          </Fragment>
        ))}
      </div>
      {!shown.length && <p className="muted">{query ? "Nothing matches." : empty}</p>}
    </div>
  );
}
