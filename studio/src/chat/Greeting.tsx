import { MessageSquare } from "lucide-react";
import { useCatalog } from "../api/catalog";
import { count } from "../ui/format";

export function Greeting() {
  const { tools, skills } = useCatalog((catalog) => catalog.chat);
  return (
    <div className="blank">
      <MessageSquare />
      <h2>An agent for this folder</h2>
      <p title={tools.join(", ")}>
        It has {count(tools.length, "tool")}
        {skills.length ? ` and ${count(skills.length, "skill")}.` : "."}
      </p>
      <ul className="chips" aria-label="Skills">
        {skills.map(({ name, description }) => (
          <li key={name} className="chip" title={description}>
            {name}
          </li>
        ))}
      </ul>
    </div>
  );
}
