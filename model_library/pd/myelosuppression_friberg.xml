<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="myelosuppression_friberg" name="Myelosuppression (Friberg)"
         timeUnits="hour">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          Neutropenia or leukopenia under chemotherapy. Proliferating marrow cells mature through
          three transit compartments into circulating neutrophils, whose count feeds back on
          proliferation. Drug reduces proliferation in proportion to its concentration.
        </p>
        <p class="reference">
          Friberg LE, Henningsson A, Maas H, Nguyen L, Karlsson MO (2002). Model of
          chemotherapy-induced myelosuppression with parameter consistency across drugs. J Clin
          Oncol 20:4713-4721.
        </p>
      </body>
    </notes>
    <annotation>
      <library xmlns="urn:chi-pk:library" outputs="global.circulating" input="global.drug_concentration"/>
    </annotation>
    <listOfUnitDefinitions>
      <unitDefinition id="hour" name="h">
        <listOfUnits>
          <unit kind="second" exponent="1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="per_hour" name="1/h">
        <listOfUnits>
          <unit kind="second" exponent="-1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="billion_per_L" name="10^9/L">
        <listOfUnits>
          <unit kind="litre" exponent="-1" scale="-9" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="L_per_mg" name="L/mg">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
          <unit kind="gram" exponent="-1" scale="-3" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg_per_L" name="mg/L">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
          <unit kind="litre" exponent="-1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
    </listOfUnitDefinitions>
    <listOfParameters>
      <parameter id="drug_concentration" name="Drug concentration" value="1" units="mg_per_L" constant="true"/>
      <parameter id="baseline" name="Circulating cells without drug" value="5" units="billion_per_L" constant="true"/>
      <parameter id="maturation_time" name="Mean transit time, MTT" value="125" units="hour" constant="true"/>
      <parameter id="feedback_exponent" name="Feedback exponent, gamma" value="0.17" units="dimensionless" constant="true"/>
      <parameter id="slope" name="Fractional loss of proliferation per concentration" value="0.2" units="L_per_mg" constant="true"/>
      <parameter id="maturation_rate" name="Transit rate constant, ktr" units="per_hour" constant="false"/>
      <parameter id="proliferating" name="Proliferating cells" units="billion_per_L" constant="false"/>
      <parameter id="maturing_1" name="Maturing cells, stage 1" units="billion_per_L" constant="false"/>
      <parameter id="maturing_2" name="Maturing cells, stage 2" units="billion_per_L" constant="false"/>
      <parameter id="maturing_3" name="Maturing cells, stage 3" units="billion_per_L" constant="false"/>
      <parameter id="circulating" name="Circulating cells" units="billion_per_L" constant="false"/>
    </listOfParameters>
    <listOfInitialAssignments>
      <initialAssignment symbol="proliferating">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci>baseline</ci>
        </math>
      </initialAssignment>
      <initialAssignment symbol="maturing_1">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci>baseline</ci>
        </math>
      </initialAssignment>
      <initialAssignment symbol="maturing_2">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci>baseline</ci>
        </math>
      </initialAssignment>
      <initialAssignment symbol="maturing_3">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci>baseline</ci>
        </math>
      </initialAssignment>
      <initialAssignment symbol="circulating">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci>baseline</ci>
        </math>
      </initialAssignment>
    </listOfInitialAssignments>
    <listOfRules>
      <assignmentRule variable="maturation_rate">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><divide/><cn sbml:units="dimensionless">4</cn><ci>maturation_time</ci></apply>
        </math>
      </assignmentRule>
      <rateRule variable="proliferating">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><times/>
            <ci>maturation_rate</ci>
            <ci>proliferating</ci>
            <apply><minus/>
              <apply><times/>
                <apply><minus/>
                  <cn sbml:units="dimensionless">1</cn>
                  <apply><times/><ci>slope</ci><ci>drug_concentration</ci></apply>
                </apply>
                <apply><power/>
                  <apply><divide/><ci>baseline</ci><ci>circulating</ci></apply>
                  <ci>feedback_exponent</ci>
                </apply>
              </apply>
              <cn sbml:units="dimensionless">1</cn>
            </apply>
          </apply>
        </math>
      </rateRule>
      <rateRule variable="maturing_1">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><times/>
            <ci>maturation_rate</ci>
            <apply><minus/><ci>proliferating</ci><ci>maturing_1</ci></apply>
          </apply>
        </math>
      </rateRule>
      <rateRule variable="maturing_2">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><times/>
            <ci>maturation_rate</ci>
            <apply><minus/><ci>maturing_1</ci><ci>maturing_2</ci></apply>
          </apply>
        </math>
      </rateRule>
      <rateRule variable="maturing_3">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><times/>
            <ci>maturation_rate</ci>
            <apply><minus/><ci>maturing_2</ci><ci>maturing_3</ci></apply>
          </apply>
        </math>
      </rateRule>
      <rateRule variable="circulating">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><times/>
            <ci>maturation_rate</ci>
            <apply><minus/><ci>maturing_3</ci><ci>circulating</ci></apply>
          </apply>
        </math>
      </rateRule>
    </listOfRules>
  </model>
</sbml>
