import { memo, useContext, useDeferredValue, useMemo } from "react";
import ReactMarkdown, { type Components } from "react-markdown";
import cjk from "remark-cjk-friendly/parseOnly";
import gfm from "remark-gfm";
import { Boundary } from "./Boundary";
import { Citation, CITED, linkCitations, Passages } from "./citations";
import { Code } from "./Code";
import { endLinksAtCjk } from "./links";

/** Longer text is shown plain, since parsing it at every update would stall the page. */
const MAX_CHARACTERS = 50_000;

export const Link = ({ href, children }: { href?: string; children: React.ReactNode }) =>
  href && /^(https?:\/\/|mailto:)/i.test(href) ? (
    <a href={href} title={href} target="_blank" rel="noopener noreferrer">
      {children}
    </a>
  ) : (
    <span>{children}</span>
  );

const components: Components = {
  a: ({ href, children }) =>
    href?.startsWith(CITED) ? (
      <Citation id={href.slice(CITED.length)}>{children}</Citation>
    ) : (
      <Link href={href}>{children}</Link>
    ),
  // An image's address could carry the conversation to a stranger, so it is never fetched.
  img: ({ src, alt }) => <Link href={src}>[image{alt && `: ${alt}`}]</Link>,
};

/** While text streams in, parsing it gives way to typing and dragging. */
export function Markdown({ text }: { text: string }) {
  return <Parsed text={useDeferredValue(text)} />;
}

const Parsed = memo(function Parsed({ text }: { text: string }) {
  const passages = useContext(Passages);
  const citations = useMemo(() => linkCitations(passages), [passages]);
  if (text.length > MAX_CHARACTERS) return <Code value={text} />;
  return (
    <Boundary fallback={<Code value={text} />}>
      <div className="markdown">
        <ReactMarkdown
          remarkPlugins={[[gfm, { singleTilde: false }], cjk, endLinksAtCjk, citations]}
          components={components}
        >
          {text}
        </ReactMarkdown>
      </div>
    </Boundary>
  );
});
