SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.ferrule_migrations (
    version integer NOT NULL,
    applied timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE public.ferrule_records (
    session bigint NOT NULL,
    "position" integer NOT NULL,
    record text NOT NULL
);
CREATE TABLE public.ferrule_sessions (
    id bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    title text DEFAULT ''::text NOT NULL,
    status text DEFAULT ''::text NOT NULL,
    length integer DEFAULT 0 NOT NULL,
    created double precision DEFAULT 0 NOT NULL,
    updated double precision DEFAULT 0 NOT NULL,
    token text,
    lease_ends timestamp with time zone
);
ALTER TABLE public.ferrule_sessions ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.ferrule_sessions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO public.ferrule_migrations VALUES (1, '2026-12-31 07:48:59.084139+00');
INSERT INTO public.ferrule_records VALUES (1, 0, '{"type":"run_started","run":"400f77f4690ca653","messages":[{"role":"user","content":"Ship order 2."}],"v":1,"at":1798703339.0943613}');
INSERT INTO public.ferrule_records VALUES (1, 1, '{"type":"configured","model":"scripted","system":"","tools":[{"name":"ship","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}}],"v":1,"at":1798703339.094429}');
INSERT INTO public.ferrule_records VALUES (1, 2, '{"type":"model_replied","message":{"role":"assistant","tool_calls":[{"id":"ship-0","name":"ship","args":{"order":2}}],"usage":{"input_tokens":7,"output_tokens":16,"billed":0.0}},"seconds":0.0001,"v":1,"at":1798703339.0959096}');
INSERT INTO public.ferrule_records VALUES (1, 3, '{"type":"call_started","call_id":"ship-0","name":"ship","args":{"order":2},"effects":["write"],"v":1,"at":1798703339.096016}');
INSERT INTO public.ferrule_records VALUES (2, 0, '{"type":"graph_started","run":"668a151f12fd6f6c","kind":"graph","name":"","shape":"17b5a39a8c913284","input":{},"v":1,"at":1798703339.5081348}');
INSERT INTO public.ferrule_records VALUES (2, 1, '{"type":"routed","tasks":[{"task":"review","node":"review"}],"v":1,"at":1798703339.5097032}');
INSERT INTO public.ferrule_records VALUES (2, 2, '{"type":"node_started","task":"review","node":"review","v":1,"at":1798703339.5097363}');
INSERT INTO public.ferrule_records VALUES (2, 3, '{"type":"node_kept","task":"review","node":"review","call":0,"value":null,"v":1,"at":1798703339.5108204}');
INSERT INTO public.ferrule_records VALUES (2, 4, '{"type":"node_paused","task":"review","node":"review","pending":[{"id":"review","name":"review","args":{"value":"First?"},"reason":"input","preview":"First?"}],"v":1,"at":1798703339.5120583}');
INSERT INTO public.ferrule_records VALUES (2, 5, '{"type":"run_ended","status":"paused","seconds":0.004,"v":1,"at":1798703339.5120916}');
INSERT INTO public.ferrule_records VALUES (2, 6, '{"type":"node_decided","task":"review","node":"review","pending_id":"review","answer":"a","v":1,"at":1798703339.5153608}');
INSERT INTO public.ferrule_records VALUES (2, 7, '{"type":"node_started","task":"review","node":"review","v":1,"at":1798703339.516143}');
INSERT INTO public.ferrule_records VALUES (2, 8, '{"type":"node_paused","task":"review","node":"review","pending":[{"id":"review#q2","name":"review","args":{"value":"Second?"},"reason":"input","preview":"Second?"}],"v":1,"at":1798703339.5172508}');
INSERT INTO public.ferrule_records VALUES (2, 9, '{"type":"run_ended","status":"paused","seconds":0.0019,"v":1,"at":1798703339.517268}');
INSERT INTO public.ferrule_records VALUES (2, 10, '{"type":"node_decided","task":"review","node":"review","pending_id":"review#q2","answer":"b","v":1,"at":1798703339.5200727}');
INSERT INTO public.ferrule_records VALUES (2, 11, '{"type":"node_started","task":"review","node":"review","v":1,"at":1798703339.520828}');
INSERT INTO public.ferrule_records VALUES (2, 12, '{"type":"node_finished","task":"review","node":"review","update":{"log":["a","b"]},"seconds":0.0001,"v":1,"at":1798703339.5216057}');
INSERT INTO public.ferrule_records VALUES (2, 13, '{"type":"routed","tasks":[{"task":"publish","node":"publish"}],"v":1,"at":1798703339.5216522}');
INSERT INTO public.ferrule_records VALUES (2, 14, '{"type":"node_paused","task":"publish","node":"publish","pending":[{"id":"publish","name":"publish","args":{},"reason":"approval"}],"v":1,"at":1798703339.5216734}');
INSERT INTO public.ferrule_records VALUES (2, 15, '{"type":"run_ended","status":"paused","seconds":0.0023,"v":1,"at":1798703339.5223367}');
INSERT INTO public.ferrule_records VALUES (2, 16, '{"type":"node_decided","task":"publish","node":"publish","pending_id":"publish","answer":true,"v":1,"at":1798703339.5250168}');
INSERT INTO public.ferrule_records VALUES (2, 17, '{"type":"node_started","task":"publish","node":"publish","v":1,"at":1798703339.5255868}');
INSERT INTO public.ferrule_records VALUES (6, 0, '{"type":"run_started","run":"41de3a066d6a5364","messages":[{"role":"user","content":"Settle."}],"v":1,"at":1798703339.6192272}');
INSERT INTO public.ferrule_records VALUES (6, 1, '{"type":"configured","model":"scripted","system":"","tools":[{"name":"clerk","description":"Give a task to the agent clerk and get its answer.","parameters":{"type":"object","properties":{"task":{"type":"string","description":"The whole task, with all it needs to know."}},"required":["task"]}}],"v":1,"at":1798703339.6192858}');
INSERT INTO public.ferrule_records VALUES (6, 2, '{"type":"model_replied","message":{"role":"assistant","tool_calls":[{"id":"clerk-0","name":"clerk","args":{"task":"Settle order 1."}}],"usage":{"input_tokens":5,"output_tokens":20,"billed":0.0}},"seconds":0.0001,"v":1,"at":1798703339.6208742}');
INSERT INTO public.ferrule_records VALUES (6, 3, '{"type":"call_started","call_id":"clerk-0","name":"clerk","args":{"task":"Settle order 1."},"effects":["read"],"v":1,"at":1798703339.6209536}');
INSERT INTO public.ferrule_records VALUES (7, 0, '{"type":"run_started","run":"41de3a066d6a5364-663e9419d4a0a-2-0","messages":[{"role":"user","content":"Settle order 1."}],"agent":"clerk","v":1,"at":1798703339.62325}');
INSERT INTO public.ferrule_records VALUES (7, 1, '{"type":"configured","model":"scripted","system":"","tools":[{"name":"ship","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}}],"v":1,"at":1798703339.623286}');
INSERT INTO public.ferrule_records VALUES (7, 2, '{"type":"model_replied","message":{"role":"assistant","tool_calls":[{"id":"ship-0","name":"ship","args":{"order":1}}],"usage":{"input_tokens":7,"output_tokens":16,"billed":0.0}},"seconds":0.0,"v":1,"at":1798703339.6241484}');
INSERT INTO public.ferrule_records VALUES (7, 3, '{"type":"call_started","call_id":"ship-0","name":"ship","args":{"order":1},"effects":["write"],"v":1,"at":1798703339.6242344}');
INSERT INTO public.ferrule_records VALUES (7, 4, '{"type":"call_finished","message":{"role":"tool","content":"shipped 1","tool_call_id":"ship-0","name":"ship"},"seconds":0.001,"v":1,"at":1798703339.6251872}');
INSERT INTO public.ferrule_records VALUES (7, 5, '{"type":"model_replied","message":{"role":"assistant","tool_calls":[{"id":"pay-1","name":"pay","args":{"amount":50}}],"usage":{"input_tokens":29,"output_tokens":16,"billed":0.0}},"seconds":0.0,"v":1,"at":1798703339.6259987}');
INSERT INTO public.ferrule_records VALUES (7, 6, '{"type":"approval_asked","call_id":"pay-1","pending":[{"id":"pay-1","name":"pay","args":{"amount":50},"reason":"approval"}],"v":1,"at":1798703339.626876}');
INSERT INTO public.ferrule_records VALUES (7, 7, '{"type":"run_ended","status":"paused","seconds":0.0043,"v":1,"at":1798703339.627521}');
INSERT INTO public.ferrule_records VALUES (6, 4, '{"type":"approval_asked","call_id":"clerk-0","pending":[{"id":"clerk-0/pay-1","name":"pay","args":{"amount":50},"reason":"approval"}],"usage":{"input_tokens":36,"output_tokens":32,"parts":[{"input_tokens":7,"output_tokens":16,"billed":0.0},{"input_tokens":29,"output_tokens":16,"billed":0.0}]},"v":1,"at":1798703339.6287336}');
INSERT INTO public.ferrule_records VALUES (6, 5, '{"type":"run_ended","status":"paused","seconds":0.0102,"v":1,"at":1798703339.6293592}');
INSERT INTO public.ferrule_records VALUES (8, 0, '{"type":"run_started","run":"f72dc68bb523376f","messages":[{"role":"user","content":"Refund."}],"agent":"desk","v":1,"at":1798703339.6323087}');
INSERT INTO public.ferrule_records VALUES (8, 1, '{"type":"configured","model":"scripted","system":"","tools":[{"name":"transfer_to_billing","description":"Hand this conversation over to billing.","parameters":{"type":"object","properties":{}}}],"v":1,"at":1798703339.6323392}');
INSERT INTO public.ferrule_records VALUES (8, 2, '{"type":"model_replied","message":{"role":"assistant","tool_calls":[{"id":"transfer_to_billing-0","name":"transfer_to_billing","args":{}}],"usage":{"input_tokens":5,"output_tokens":21,"billed":0.0}},"seconds":0.0,"v":1,"at":1798703339.6330044}');
INSERT INTO public.ferrule_records VALUES (8, 3, '{"type":"call_started","call_id":"transfer_to_billing-0","name":"transfer_to_billing","args":{},"effects":["read"],"v":1,"at":1798703339.6330569}');
INSERT INTO public.ferrule_records VALUES (8, 4, '{"type":"call_finished","message":{"role":"tool","content":"billing now has the conversation.","tool_call_id":"transfer_to_billing-0","name":"transfer_to_billing"},"seconds":0.0007,"handoff":"billing","v":1,"at":1798703339.6337519}');
INSERT INTO public.ferrule_records VALUES (8, 5, '{"type":"configured","model":"scripted","system":"","tools":[{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}}],"v":1,"at":1798703339.634239}');
INSERT INTO public.ferrule_records VALUES (8, 6, '{"type":"model_replied","message":{"role":"assistant","tool_calls":[{"id":"pay-1","name":"pay","args":{"amount":7}}],"usage":{"input_tokens":38,"output_tokens":16,"billed":0.0}},"seconds":0.0,"v":1,"at":1798703339.634717}');
INSERT INTO public.ferrule_records VALUES (8, 7, '{"type":"approval_asked","call_id":"pay-1","pending":[{"id":"pay-1","name":"pay","args":{"amount":7},"reason":"approval"}],"v":1,"at":1798703339.6351752}');
INSERT INTO public.ferrule_records VALUES (8, 8, '{"type":"run_ended","status":"paused","seconds":0.0033,"v":1,"at":1798703339.6356392}');
INSERT INTO public.ferrule_records VALUES (9, 0, '{"type":"graph_started","run":"f3d036b25a848b1c","kind":"graph","name":"","shape":"17b5a39a8c913284","input":{},"v":1,"at":1798703339.6404376}');
INSERT INTO public.ferrule_records VALUES (9, 1, '{"type":"routed","tasks":[{"task":"review","node":"review"}],"v":1,"at":1798703339.6409814}');
INSERT INTO public.ferrule_records VALUES (9, 2, '{"type":"node_started","task":"review","node":"review","v":1,"at":1798703339.640999}');
INSERT INTO public.ferrule_records VALUES (9, 3, '{"type":"node_kept","task":"review","node":"review","call":0,"value":null,"v":1,"at":1798703339.6415548}');
INSERT INTO public.ferrule_records VALUES (9, 4, '{"type":"node_paused","task":"review","node":"review","pending":[{"id":"review","name":"review","args":{"value":"First?"},"reason":"input","preview":"First?"}],"v":1,"at":1798703339.6422906}');
INSERT INTO public.ferrule_records VALUES (9, 5, '{"type":"run_ended","status":"paused","seconds":0.0019,"v":1,"at":1798703339.6423087}');
INSERT INTO public.ferrule_records VALUES (9, 6, '{"type":"node_decided","task":"review","node":"review","pending_id":"review","answer":"one","v":1,"at":1798703339.6446784}');
INSERT INTO public.ferrule_records VALUES (9, 7, '{"type":"node_started","task":"review","node":"review","v":1,"at":1798703339.6451476}');
INSERT INTO public.ferrule_records VALUES (9, 8, '{"type":"node_paused","task":"review","node":"review","pending":[{"id":"review#q2","name":"review","args":{"value":"Second?"},"reason":"input","preview":"Second?"}],"v":1,"at":1798703339.6457317}');
INSERT INTO public.ferrule_records VALUES (9, 9, '{"type":"run_ended","status":"paused","seconds":0.0011,"v":1,"at":1798703339.6457455}');
INSERT INTO public.ferrule_records VALUES (11, 0, '{"type":"graph_started","run":"240626a866d6e8bc","kind":"graph","name":"","shape":"09545e766deb0bfa","input":{"messages":[{"$":"HumanMessage","v":{"content":"Settle.","id":"6d5b30d34003e815"}}]},"v":1,"at":1798703339.6508315}');
INSERT INTO public.ferrule_records VALUES (11, 1, '{"type":"routed","tasks":[{"task":"office","node":"office"}],"v":1,"at":1798703339.6514506}');
INSERT INTO public.ferrule_records VALUES (11, 2, '{"type":"node_started","task":"office","node":"office","v":1,"at":1798703339.6514676}');
INSERT INTO public.ferrule_records VALUES (12, 0, '{"type":"graph_started","run":"240626a866d6e8bc-663e9419dc18b-2","kind":"graph","name":"","shape":"4621eae27e894d89","input":{"messages":[{"$":"HumanMessage","v":{"content":"Settle.","id":"6d5b30d34003e815"}}]},"v":1,"at":1798703339.6545846}');
INSERT INTO public.ferrule_records VALUES (12, 1, '{"type":"routed","tasks":[{"task":"clerk","node":"clerk"}],"v":1,"at":1798703339.6551569}');
INSERT INTO public.ferrule_records VALUES (12, 2, '{"type":"node_started","task":"clerk","node":"clerk","v":1,"at":1798703339.6551712}');
INSERT INTO public.ferrule_records VALUES (13, 0, '{"type":"run_started","run":"240626a866d6e8bc-663e9419dc18b-2-663e9419dd003-2","messages":[{"role":"user","content":"Settle.","id":"6d5b30d34003e815"}],"agent":"clerk","v":1,"at":1798703339.6568205}');
INSERT INTO public.ferrule_records VALUES (13, 1, '{"type":"configured","model":"scripted","system":"","tools":[{"name":"ship","description":"","parameters":{"additionalProperties":false,"properties":{"order":{"type":"integer"}},"required":["order"],"type":"object"}},{"name":"pay","description":"","parameters":{"additionalProperties":false,"properties":{"amount":{"type":"integer"}},"required":["amount"],"type":"object"}}],"v":1,"at":1798703339.656855}');
INSERT INTO public.ferrule_records VALUES (13, 2, '{"type":"model_replied","message":{"role":"assistant","tool_calls":[{"id":"ship-0","name":"ship","args":{"order":1}}],"usage":{"input_tokens":5,"output_tokens":16,"billed":0.0}},"seconds":0.0,"v":1,"at":1798703339.6574435}');
INSERT INTO public.ferrule_records VALUES (13, 3, '{"type":"call_started","call_id":"ship-0","name":"ship","args":{"order":1},"effects":["write"],"v":1,"at":1798703339.6575015}');
INSERT INTO public.ferrule_records VALUES (13, 4, '{"type":"call_finished","message":{"role":"tool","content":"shipped 1","tool_call_id":"ship-0","name":"ship"},"seconds":0.0006,"v":1,"at":1798703339.6580896}');
INSERT INTO public.ferrule_records VALUES (13, 5, '{"type":"model_replied","message":{"role":"assistant","tool_calls":[{"id":"pay-1","name":"pay","args":{"amount":50}}],"usage":{"input_tokens":27,"output_tokens":16,"billed":0.0}},"seconds":0.0,"v":1,"at":1798703339.6586204}');
INSERT INTO public.ferrule_records VALUES (13, 6, '{"type":"approval_asked","call_id":"pay-1","pending":[{"id":"pay-1","name":"pay","args":{"amount":50},"reason":"approval"}],"v":1,"at":1798703339.6590765}');
INSERT INTO public.ferrule_records VALUES (13, 7, '{"type":"run_ended","status":"paused","seconds":0.0028,"v":1,"at":1798703339.659577}');
INSERT INTO public.ferrule_records VALUES (12, 3, '{"type":"node_paused","task":"clerk","node":"clerk","pending":[{"id":"clerk/pay-1","name":"pay","args":{"amount":50},"reason":"approval"}],"usage":{"input_tokens":32,"output_tokens":32,"parts":[{"input_tokens":5,"output_tokens":16,"billed":0.0},{"input_tokens":27,"output_tokens":16,"billed":0.0}]},"v":1,"at":1798703339.6607502}');
INSERT INTO public.ferrule_records VALUES (12, 4, '{"type":"run_ended","status":"paused","seconds":0.0062,"v":1,"at":1798703339.660772}');
INSERT INTO public.ferrule_records VALUES (11, 3, '{"type":"node_paused","task":"office","node":"office","pending":[{"id":"office/clerk/pay-1","name":"pay","args":{"amount":50},"reason":"approval"}],"usage":{"input_tokens":32,"output_tokens":32,"parts":[{"input_tokens":5,"output_tokens":16,"billed":0.0},{"input_tokens":27,"output_tokens":16,"billed":0.0}]},"v":1,"at":1798703339.6617916}');
INSERT INTO public.ferrule_records VALUES (11, 4, '{"type":"run_ended","status":"paused","seconds":0.011,"v":1,"at":1798703339.6618114}');
INSERT INTO public.ferrule_records VALUES (14, 0, '{"type":"graph_started","run":"a3bc6c139fd7e6fb","kind":"graph","name":"","shape":"6211e8383a011e6c","input":{"messages":[{"$":"HumanMessage","v":{"content":"Pay.","id":"776462aface1e494"}}]},"v":1,"at":1798703339.6660407}');
INSERT INTO public.ferrule_records VALUES (14, 1, '{"type":"routed","tasks":[{"task":"ask","node":"ask"}],"v":1,"at":1798703339.666593}');
INSERT INTO public.ferrule_records VALUES (14, 2, '{"type":"node_started","task":"ask","node":"ask","v":1,"at":1798703339.666609}');
INSERT INTO public.ferrule_records VALUES (14, 3, '{"type":"node_finished","task":"ask","node":"ask","update":{"messages":[{"$":"AIMessage","v":{"tool_calls":[{"id":"c","name":"pay","args":{"amount":9}}],"native":{},"id":"237f66376814bca8"}}]},"seconds":0.0002,"v":1,"at":1798703339.6672664}');
INSERT INTO public.ferrule_records VALUES (14, 4, '{"type":"routed","tasks":[{"task":"tools","node":"tools"}],"v":1,"at":1798703339.667323}');
INSERT INTO public.ferrule_records VALUES (14, 5, '{"type":"node_started","task":"tools","node":"tools","v":1,"at":1798703339.6673346}');
INSERT INTO public.ferrule_records VALUES (15, 0, '{"type":"run_started","run":"a3bc6c139fd7e6fb-663e9419dff86-5","messages":[],"v":1,"at":1798703339.6689653}');
INSERT INTO public.ferrule_records VALUES (15, 1, '{"type":"model_replied","message":{"role":"assistant","tool_calls":[{"id":"c","name":"pay","args":{"amount":9}}]},"v":1,"at":1798703339.6689668}');
INSERT INTO public.ferrule_records VALUES (15, 2, '{"type":"approval_asked","call_id":"c","pending":[{"id":"c","name":"pay","args":{"amount":9},"reason":"approval"}],"v":1,"at":1798703339.6695654}');
INSERT INTO public.ferrule_records VALUES (15, 3, '{"type":"run_ended","status":"paused","seconds":0.0011,"v":1,"at":1798703339.6700063}');
INSERT INTO public.ferrule_records VALUES (14, 6, '{"type":"node_paused","task":"tools","node":"tools","pending":[{"id":"tools/c","name":"pay","args":{"amount":9},"reason":"approval"}],"usage":{},"v":1,"at":1798703339.6709616}');
INSERT INTO public.ferrule_records VALUES (14, 7, '{"type":"run_ended","status":"paused","seconds":0.005,"v":1,"at":1798703339.6709812}');
INSERT INTO public.ferrule_records VALUES (16, 0, '{"type":"graph_started","run":"b514bca92d0260ad","kind":"workflow","name":"Confirm","shape":"93e358e2359d2b83","input":{},"v":1,"at":1798703339.6752424}');
INSERT INTO public.ferrule_records VALUES (16, 1, '{"type":"routed","tasks":[{"task":"order","node":"order"}],"v":1,"at":1798703339.6758013}');
INSERT INTO public.ferrule_records VALUES (16, 2, '{"type":"node_started","task":"order","node":"order","v":1,"at":1798703339.6758213}');
INSERT INTO public.ferrule_records VALUES (16, 3, '{"type":"node_finished","task":"order","node":"order","update":{"text":"order 3"},"seconds":0.0001,"v":1,"at":1798703339.6764553}');
INSERT INTO public.ferrule_records VALUES (16, 4, '{"type":"routed","tasks":[{"task":"confirm","node":"confirm"}],"v":1,"at":1798703339.676505}');
INSERT INTO public.ferrule_records VALUES (16, 5, '{"type":"node_started","task":"confirm","node":"confirm","v":1,"at":1798703339.676518}');
INSERT INTO public.ferrule_records VALUES (16, 6, '{"type":"node_paused","task":"confirm","node":"confirm","pending":[{"id":"confirm","name":"confirm","args":{"value":"Confirm?"},"reason":"input","preview":"Confirm?"}],"v":1,"at":1798703339.6771584}');
INSERT INTO public.ferrule_records VALUES (16, 7, '{"type":"run_ended","status":"paused","seconds":0.002,"v":1,"at":1798703339.6771727}');
INSERT INTO public.ferrule_records VALUES (17, 0, '{"type":"run_started","run":"7cc024438f7571fe","messages":[{"role":"user","content":"Edit."}],"v":1,"at":1798703339.680021}');
INSERT INTO public.ferrule_records VALUES (17, 1, '{"type":"configured","model":"scripted","system":"File tools can reach only: /tmp/ferrule-released","tools":[{"name":"read_file","description":"Read a text file. Each line comes as LINE|text, counted from 1. A long file comes in pages.","parameters":{"additionalProperties":false,"properties":{"path":{"type":"string","description":"The file."},"offset":{"anyOf":[{"minimum":0,"type":"integer"},{"type":"null"}],"description":"The first line to show."},"limit":{"anyOf":[{"minimum":1,"type":"integer"},{"type":"null"}],"description":"How many lines to show."},"column":{"minimum":1,"type":"integer","description":"Where to start within the first line, to continue a clipped one.","default":1}},"required":["path"],"type":"object"}},{"name":"write_file","description":"Create a text file and its folders, or replace a whole file. To change a part, use edit_file.","parameters":{"additionalProperties":false,"properties":{"path":{"type":"string","description":"The file."},"content":{"type":"string","description":"Its whole new text."}},"required":["path","content"],"type":"object"}},{"name":"edit_file","description":"Replace exact text in a file. old_str must occur exactly once, unless replace_all is true.","parameters":{"additionalProperties":false,"properties":{"path":{"type":"string","description":"The file."},"old_str":{"type":"string","description":"The text to replace, with its indentation and without the LINE| prefixes."},"new_str":{"type":"string","description":"The text to put in its place."},"replace_all":{"anyOf":[{"type":"boolean"},{"type":"null"}],"description":"Replace every occurrence."}},"required":["path","old_str","new_str"],"type":"object"}},{"name":"delete_file","description":"Delete one file. Directories cannot be deleted.","parameters":{"additionalProperties":false,"properties":{"path":{"type":"string","description":"The file."}},"required":["path"],"type":"object"}},{"name":"list_directory","description":"List a directory: its folders, which end in /, and its files with their sizes.","parameters":{"additionalProperties":false,"properties":{"path":{"type":"string","description":"The directory.","default":"."},"offset":{"maximum":100000,"minimum":0,"type":"integer","description":"The first entry to show.","default":1}},"type":"object"}},{"name":"glob","description":"Find files by name.","parameters":{"additionalProperties":false,"properties":{"pattern":{"maxLength":10000,"minLength":1,"type":"string","description":"Such as *.md (this folder only), **/*.py (at any depth) or src/**/*.{js,ts}."},"path":{"type":"string","description":"The directory to search.","default":"."},"include_ignored":{"type":"boolean","description":"Also find what .gitignore lists.","default":false},"offset":{"minimum":0,"type":"integer","description":"The first match to show.","default":1}},"required":["pattern"],"type":"object"}},{"name":"grep","description":"Search the text of files. Each matching line comes as PATH:LINE:text.","parameters":{"additionalProperties":false,"properties":{"pattern":{"maxLength":10000,"minLength":1,"type":"string","description":"A Python regular expression, matched against one line at a time."},"path":{"type":"string","description":"The file or directory to search.","default":"."},"glob":{"anyOf":[{"type":"string"},{"type":"null"}],"description":"Only search files with such a name, such as *.py."},"context":{"maximum":20,"minimum":0,"type":"integer","description":"How many lines to show before and after each match.","default":0},"ignore_case":{"type":"boolean","description":"Match upper and lower case alike.","default":false},"include_ignored":{"type":"boolean","description":"Also search what .gitignore lists.","default":false},"offset":{"minimum":0,"type":"integer","description":"The first match to show.","default":1}},"required":["pattern"],"type":"object"}}],"v":1,"at":1798703339.6800613}');
INSERT INTO public.ferrule_records VALUES (17, 2, '{"type":"model_replied","message":{"role":"assistant","tool_calls":[{"id":"write_file-0","name":"write_file","args":{"path":"new.txt","content":"new"}}],"usage":{"input_tokens":21,"output_tokens":25,"billed":0.0}},"seconds":0.0001,"v":1,"at":1798703339.6809456}');
INSERT INTO public.ferrule_records VALUES (17, 3, '{"type":"call_started","call_id":"write_file-0","name":"write_file","args":{"path":"new.txt","content":"new"},"effects":["write"],"v":1,"at":1798703339.6810257}');
INSERT INTO public.ferrule_records VALUES (17, 4, '{"type":"file_changed","call_id":"write_file-0","path":"/tmp/ferrule-released/new.txt","before":null,"after":"11507a0e2f5e69d5dfa40a62a1bd7b6ee57e6bcd85c67c9b8431b36fff21c437","end":3,"v":1,"at":1798703339.682423}');
INSERT INTO public.ferrule_records VALUES (17, 5, '{"type":"call_finished","message":{"role":"tool","content":"Created /tmp/ferrule-released/new.txt (3 bytes).","tool_call_id":"write_file-0","name":"write_file"},"seconds":0.0037,"v":1,"at":1798703339.6846745}');
INSERT INTO public.ferrule_records VALUES (17, 6, '{"type":"model_replied","message":{"role":"assistant","tool_calls":[{"id":"edit_file-1","name":"edit_file","args":{"path":"kept.txt","old_str":"before","new_str":"after"}}],"usage":{"input_tokens":62,"output_tokens":30,"billed":0.0}},"seconds":0.0001,"v":1,"at":1798703339.6853216}');
INSERT INTO public.ferrule_records VALUES (17, 7, '{"type":"call_started","call_id":"edit_file-1","name":"edit_file","args":{"path":"kept.txt","old_str":"before","new_str":"after"},"effects":["write"],"v":1,"at":1798703339.6853979}');
INSERT INTO public.ferrule_records VALUES (17, 8, '{"type":"file_changed","call_id":"edit_file-1","path":"/tmp/ferrule-released/kept.txt","before":"9195e09d11660d622b57f4674340491fdd6b92b1434409665db342a8950429dc","after":"33886951857ecdd4237a9dd2dbb88478e51776d88682e395bdd34096bbe53e48","start":5,"end":10,"old":"YmVmb3Jl","mode":33188,"v":1,"at":1798703339.68697}');
INSERT INTO public.ferrule_records VALUES (17, 9, '{"type":"call_finished","message":{"role":"tool","content":"Replaced 1 occurrence in /tmp/ferrule-released/kept.txt.\n@@ -1,1 +1,1 @@\n-line before\n+line after\n[The file has also changed elsewhere since you read it. Read it again.]","tool_call_id":"edit_file-1","name":"edit_file"},"seconds":0.0035,"v":1,"at":1798703339.6889179}');
INSERT INTO public.ferrule_records VALUES (17, 10, '{"type":"model_replied","message":{"role":"assistant","content":"Done: Replaced 1 occurrence in /tmp/ferrule-released/kept.txt.\n@@ -1,1 +1,1 @@\n-line before\n+line after\n[The file has also changed elsewhere since you read it. Read it again.]","usage":{"input_tokens":138,"output_tokens":47,"billed":0.0}},"seconds":0.0001,"v":1,"at":1798703339.6895766}');
INSERT INTO public.ferrule_records VALUES (17, 11, '{"type":"run_ended","status":"completed","seconds":0.0096,"v":1,"at":1798703339.6895905}');
INSERT INTO public.ferrule_sessions OVERRIDING SYSTEM VALUE VALUES (1, 'unknown', 'Ship order 2.', 'unfinished', 4, 1798703339.0943613, 1798703339.096016, '2189ac8d7300252869299710941e4d13', '2026-12-31 07:49:14.096581+00');
INSERT INTO public.ferrule_sessions OVERRIDING SYSTEM VALUE VALUES (2, 'unknown node', 'graph', 'unfinished', 18, 1798703339.5081348, 1798703339.5255868, 'f3e6337d5d39e5705e343d4d18f03eea', '2026-12-31 07:49:14.52582+00');
INSERT INTO public.ferrule_sessions OVERRIDING SYSTEM VALUE VALUES (7, 'delegate~3', 'Settle order 1.', 'paused', 8, 1798703339.62325, 1798703339.627521, NULL, NULL);
INSERT INTO public.ferrule_sessions OVERRIDING SYSTEM VALUE VALUES (6, 'delegate', 'Settle.', 'paused', 6, 1798703339.6192272, 1798703339.6293592, NULL, NULL);
INSERT INTO public.ferrule_sessions OVERRIDING SYSTEM VALUE VALUES (8, 'hand-off', 'Refund.', 'paused', 9, 1798703339.6323087, 1798703339.6356392, NULL, NULL);
INSERT INTO public.ferrule_sessions OVERRIDING SYSTEM VALUE VALUES (9, 'graph', 'graph', 'paused', 10, 1798703339.6404376, 1798703339.6457455, NULL, NULL);
INSERT INTO public.ferrule_sessions OVERRIDING SYSTEM VALUE VALUES (13, 'subgraph~2~2', 'Settle.', 'paused', 8, 1798703339.6568205, 1798703339.659577, NULL, NULL);
INSERT INTO public.ferrule_sessions OVERRIDING SYSTEM VALUE VALUES (12, 'subgraph~2', 'graph', 'paused', 5, 1798703339.6545846, 1798703339.660772, NULL, NULL);
INSERT INTO public.ferrule_sessions OVERRIDING SYSTEM VALUE VALUES (11, 'subgraph', 'graph', 'paused', 5, 1798703339.6508315, 1798703339.6618114, NULL, NULL);
INSERT INTO public.ferrule_sessions OVERRIDING SYSTEM VALUE VALUES (15, 'tool node~5', '', 'paused', 4, 1798703339.6689653, 1798703339.6700063, NULL, NULL);
INSERT INTO public.ferrule_sessions OVERRIDING SYSTEM VALUE VALUES (14, 'tool node', 'graph', 'paused', 8, 1798703339.6660407, 1798703339.6709812, NULL, NULL);
INSERT INTO public.ferrule_sessions OVERRIDING SYSTEM VALUE VALUES (16, 'workflow', 'workflow Confirm', 'paused', 8, 1798703339.6752424, 1798703339.6771727, NULL, NULL);
INSERT INTO public.ferrule_sessions OVERRIDING SYSTEM VALUE VALUES (17, 'files', 'Edit.', 'completed', 12, 1798703339.680021, 1798703339.6895905, NULL, NULL);
SELECT pg_catalog.setval('public.ferrule_sessions_id_seq', 17, true);
ALTER TABLE ONLY public.ferrule_migrations
    ADD CONSTRAINT ferrule_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.ferrule_records
    ADD CONSTRAINT ferrule_records_pkey PRIMARY KEY (session, "position");
ALTER TABLE ONLY public.ferrule_sessions
    ADD CONSTRAINT ferrule_sessions_name_key UNIQUE (name);
ALTER TABLE ONLY public.ferrule_sessions
    ADD CONSTRAINT ferrule_sessions_pkey PRIMARY KEY (id);
CREATE INDEX ferrule_sessions_status_updated_idx ON public.ferrule_sessions USING btree (status, updated);
CREATE INDEX ferrule_sessions_updated_idx ON public.ferrule_sessions USING btree (updated);
